//! Which account and regions a command is for.

use aws_config::{Region, SdkConfig};
use clap::Args;

use crate::exit::Failure;

#[derive(Args)]
#[command(next_help_heading = "Account")]
pub struct Account {
    /// A profile of the AWS configuration files
    #[arg(long, global = true)]
    profile: Option<String>,
    /// A region. `diagnose` and `check` take several, with commas or by repeating this.
    #[arg(long, global = true, value_delimiter = ',')]
    region: Vec<String>,
}

impl Account {
    pub async fn regions(&self) -> Result<Vec<SdkConfig>, Failure> {
        let mut loader = aws_config::from_env();
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(first) = self.region.first() {
            loader = loader.region(Region::new(first.clone()));
        }
        let config = loader.load().await;
        config.region().ok_or("no region: give --region, or set AWS_REGION")?;
        let mut configs = vec![config.clone()];
        for name in self.region.iter().skip(1) {
            configs.push(config.to_builder().region(Region::new(name.clone())).build());
        }
        Ok(configs)
    }

    pub async fn region(&self) -> Result<SdkConfig, Failure> {
        match self.region.len() {
            0 | 1 => Ok(self.regions().await?.remove(0)),
            _ => Err("this command takes one region".into()),
        }
    }
}
