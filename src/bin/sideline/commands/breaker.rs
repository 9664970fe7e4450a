//! `breaker`: shows or forces the breaker that a fleet shares.

use clap::{Args, ValueEnum};
use sideline::{FleetBreaker, FleetState};

use crate::account::Account;
use crate::exit::{Failure, SUCCESS};
use crate::output::print_line;

#[derive(Args)]
pub struct Breaker {
    /// The DynamoDB table that the fleet shares
    table: String,
    /// The guard's name
    name: String,
    /// Forces the breaker, until it is released
    #[arg(long)]
    force: Option<Forced>,
    /// Closes the breaker, and hands it back to the fleet
    #[arg(long, conflicts_with = "force")]
    release: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Forced {
    /// No call goes
    Open,
    /// Every call goes
    Closed,
}

impl Breaker {
    pub async fn run(self, account: &Account) -> Result<u8, Failure> {
        let client = aws_sdk_dynamodb::Client::new(&account.region().await?);
        let breaker = FleetBreaker::new(&client, self.table);
        match (self.force, self.release) {
            (Some(Forced::Open), _) => breaker.set(&self.name, FleetState::ForcedOpen).await?,
            (Some(Forced::Closed), _) => breaker.set(&self.name, FleetState::ForcedClosed).await?,
            (None, true) => breaker.set(&self.name, FleetState::Closed).await?,
            (None, false) => {}
        }
        print_line(breaker.state(&self.name).await?)?;
        Ok(SUCCESS)
    }
}
