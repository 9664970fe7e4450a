//! `check`: audits the wiring of functions.

use clap::Args;
use serde::Deserialize;
use serde_json::json;
use sideline::diagnose;

use crate::account::Account;
use crate::exit::{FINDINGS, Failure, INCOMPLETE, SUCCESS};
use crate::inspector;
use crate::output::print_line;

#[derive(Args)]
pub struct Check {
    /// The functions to audit [default: all]
    #[arg(value_name = "FUNCTION")]
    functions: Vec<String>,
    /// Leaves out the findings of a rule, such as no-side-line
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = parse_rule)]
    allow: Vec<diagnose::Check>,
    /// Prints JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub async fn run(self, account: &Account) -> Result<u8, Failure> {
        let mut audits = Vec::new();
        for config in account.regions().await? {
            let mut audit = inspector::with_progress(&config)?.check(&self.functions).await;
            audit.findings.retain(|finding| !self.allow.contains(&finding.check));
            audits.push(audit);
        }
        if self.json {
            print_line(json!({ "regions": audits }))?;
        } else {
            for audit in &audits {
                print_line(audit)?;
            }
        }
        if audits.iter().any(|audit| !audit.findings.is_empty()) {
            Ok(FINDINGS)
        } else if audits.iter().any(|audit| !audit.gaps.is_empty()) {
            Ok(INCOMPLETE)
        } else {
            Ok(SUCCESS)
        }
    }
}

fn parse_rule(name: &str) -> Result<diagnose::Check, serde::de::value::Error> {
    diagnose::Check::deserialize(serde::de::value::StrDeserializer::new(name))
}
