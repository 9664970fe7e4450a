//! How a command ends: with an exit code, or with an error.

/// An error that ends a command. It is printed, and the exit code is [`INCOMPLETE`].
pub type Failure = Box<dyn std::error::Error>;

pub const SUCCESS: u8 = 0;

/// The command ran, and found something that needs attention.
pub const FINDINGS: u8 = 1;

/// The command failed, or could not read all that it needed.
pub const INCOMPLETE: u8 = 2;
