//! Accounts in which something goes wrong: made-up loads, run on the Lambda model.

pub(super) mod generate;
mod load;
mod traffic;
