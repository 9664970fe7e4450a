//! The item that a fleet shares, and its reads and writes. `docs/fleet.md` has the format.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;

use crate::AwsError;
use crate::aws::judge::Judge;

const FORMAT: u64 = 1;

/// The state of a fleet's breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FleetState {
    /// Calls go, under each process's own breaker.
    #[default]
    Closed,
    /// Only one elected probe at a time goes.
    Open,
    /// An operator has stopped all calls.
    ForcedOpen,
    /// An operator lets all calls go, past each process's own breaker too.
    ForcedClosed,
}

impl FleetState {
    const ALL: [Self; 4] = [Self::Closed, Self::Open, Self::ForcedOpen, Self::ForcedClosed];
}

impl fmt::Display for FleetState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::ForcedOpen => "forced_open",
            Self::ForcedClosed => "forced_closed",
        })
    }
}

/// A fleet's table could not be used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FleetError {
    /// A request failed.
    Aws(AwsError),
    /// The item is not in a format that this release knows, and is left as it is.
    Format,
    /// Another process changed the item first.
    Conflict,
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(error) => write!(f, "the breaker's table could not be used: {error}"),
            Self::Format => {
                f.write_str("the breaker's item is in a format that this release does not know")
            }
            Self::Conflict => f.write_str("another process changed the breaker's item first"),
        }
    }
}

impl std::error::Error for FleetError {}

/// An item that is not there has the version 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Item {
    pub state: FleetState,
    pub version: u64,
    /// Milliseconds since 1970, by the writer's clock.
    written_at: u64,
}

#[derive(Debug)]
pub(super) struct Store {
    pub client: Client,
    pub table: String,
}

impl Item {
    fn parse(attributes: &HashMap<String, AttributeValue>) -> Option<Self> {
        let number = |name| attributes.get(name)?.as_n().ok()?.parse::<u64>().ok();
        let state = attributes.get("state")?.as_s().ok()?;
        let state = FleetState::ALL.into_iter().find(|known| known.to_string() == *state)?;
        let item = Self {
            state,
            version: number("version").filter(|n| *n > 0)?,
            written_at: number("written_at")?,
        };
        (number("format")? == FORMAT).then_some(item)
    }

    /// Zero if the writer's clock is ahead of `wall`.
    pub fn age(&self, wall: SystemTime) -> Duration {
        wall.duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .saturating_sub(Duration::from_millis(self.written_at))
    }
}

impl Store {
    pub fn wall(&self) -> SystemTime {
        self.client.config().time_source().unwrap_or_default().now()
    }

    pub async fn read(&self, name: &str) -> Result<Item, FleetError> {
        let get = self
            .client
            .get_item()
            .table_name(&self.table)
            .key("name", AttributeValue::S(name.into()));
        let sent =
            Box::pin(get.consistent_read(true).customize().interceptor(Judge::default()).send())
                .await;
        let found = sent.map_err(|failure| failed(AwsError::from_sdk(failure)))?.item;
        found
            .map_or(Some(Item::default()), |attributes| Item::parse(&attributes))
            .ok_or(FleetError::Format)
    }

    /// Writes `state`, if the item is still as `seen`.
    pub async fn replace(
        &self,
        name: &str,
        seen: Item,
        state: FleetState,
    ) -> Result<Item, FleetError> {
        let written_at =
            self.wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let item = Item { state, version: seen.version.checked_add(1).unwrap_or(1), written_at };
        let number = |n: u64| AttributeValue::N(n.to_string());
        let put = self
            .client
            .put_item()
            .table_name(&self.table)
            .expression_attribute_names("#v", "version");
        let put = match seen.version {
            0 => put.condition_expression("attribute_not_exists(#v)"),
            version => put
                .condition_expression("#v = :v")
                .expression_attribute_values(":v", number(version)),
        };
        let put = put
            .item("name", AttributeValue::S(name.into()))
            .item("state", AttributeValue::S(state.to_string()));
        let put = put
            .item("format", number(FORMAT))
            .item("version", number(item.version))
            .item("written_at", number(written_at));
        let sent = Box::pin(put.customize().interceptor(Judge::default()).send()).await;
        sent.map(|_| item).map_err(|failure| failed(AwsError::from_sdk(failure)))
    }
}

fn failed(error: Option<AwsError>) -> FleetError {
    match error {
        Some(AwsError::Service { code: Some(code), .. })
            if code == "ConditionalCheckFailedException" =>
        {
            FleetError::Conflict
        }
        error => FleetError::Aws(error.unwrap_or_else(|| AwsError::client("no reply"))),
    }
}
