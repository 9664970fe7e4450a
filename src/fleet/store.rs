//! Reads and conditional writes of named items. Each is one attempt, and no guard applies.

use std::collections::HashMap;
use std::time::SystemTime;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;

use super::error::FleetError;
use crate::AwsError;
use crate::aws::single_attempt::{Failure, SingleAttempt, send_once};
use crate::aws::target::Lane;

/// The partition key.
const NAME: &str = "name";

/// The attribute that each write must change.
pub(super) const VERSION: &str = "version";

pub(super) type Attributes = HashMap<String, AttributeValue>;

#[derive(Debug)]
pub(super) struct Store {
    pub client: Client,
    pub table: String,
}

impl Store {
    /// The time by the client's clock.
    pub fn wall_clock(&self) -> SystemTime {
        self.client.config().time_source().unwrap_or_default().now()
    }

    /// A strongly consistent read.
    pub async fn get(&self, name: &str) -> Result<Option<Attributes>, FleetError> {
        let get = self.client.get_item().table_name(&self.table).consistent_read(true);
        let get = get.key(NAME, AttributeValue::S(name.into()));
        let output = send_once!(SingleAttempt::new(Lane::Read, None), get).await;
        Ok(output.map_err(fleet_error)?.item)
    }

    /// Writes an item, if it still has the version that was `seen`. Version 0 is no item.
    pub async fn put(
        &self,
        name: &str,
        seen: u64,
        attributes: Attributes,
    ) -> Result<(), FleetError> {
        let put = self
            .client
            .put_item()
            .table_name(&self.table)
            .set_item(Some(attributes))
            .item(NAME, AttributeValue::S(name.into()))
            .expression_attribute_names("#v", VERSION);
        let put = match seen {
            0 => put.condition_expression("attribute_not_exists(#v)"),
            _ => {
                put.condition_expression("#v = :v").expression_attribute_values(":v", number(seen))
            }
        };
        let output = send_once!(SingleAttempt::new(Lane::Write, None), put).await;
        output.map(drop).map_err(fleet_error)
    }
}

pub(super) fn number(value: u64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn fleet_error(failure: Failure) -> FleetError {
    match failure.error {
        AwsError::Service { code: Some(code), .. } if code == "ConditionalCheckFailedException" => {
            FleetError::Conflict
        }
        error => FleetError::Aws(error),
    }
}
