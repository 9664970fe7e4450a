//! One attempt at `BatchWriteItem` or `BatchGetItem`, with a result for each entry.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes, WriteRequest};

use super::Item;
use super::key::Key;
use crate::aws::batcher::{BatchApi, Miss, Results};
use crate::aws::judge::Judge;
use crate::aws::target::Lane;
use crate::{AwsError, Throttle, Verdict};

/// A reply holds 16 MB. Leftovers in one that is nearly so large are no sign of a throttle.
const NEARLY_FULL: usize = 12_000_000;

pub(super) struct Place {
    pub client: Client,
    pub table: String,
    pub key_names: Vec<String>,
}

impl Place {
    pub fn key(&self, item: &Item) -> Option<Key> {
        Key::of(item, &self.key_names)
    }

    pub fn key_of_write(&self, write: &WriteRequest) -> Option<Key> {
        let put = write.put_request().map(|put| put.item());
        self.key(put.or(write.delete_request().map(|delete| delete.key()))?)
    }
}

pub(super) struct Writes(pub Arc<Place>);

impl BatchApi for Writes {
    type Entry = (Key, WriteRequest);
    type Output = ();

    const SERVICE: &str = "DynamoDB";
    const LANE: Lane = Lane::Write;
    const MAX_ENTRIES: usize = 25;

    async fn send(&self, entries: Vec<Self::Entry>) -> Result<Results<()>, Miss> {
        let (keys, writes): (Vec<_>, _) = entries.into_iter().unzip();
        let judge = Judge::default();
        let batch = self.0.client.batch_write_item();
        let batch =
            batch.request_items(&self.0.table, writes).customize().interceptor(judge.clone());
        let output = batch.send().await.map_err(|failure| judge.miss(failure))?;
        let left = output.unprocessed_items.iter().flat_map(HashMap::values).flatten();
        let left = leftovers(&keys, left.map(|write| self.0.key_of_write(write)))?;
        Ok(keys
            .iter()
            .map(|key| if left.contains(key) { Err(left_over(false)) } else { Ok(()) })
            .collect())
    }
}

pub(super) struct Reads {
    pub place: Arc<Place>,
    pub consistent: bool,
}

impl BatchApi for Reads {
    type Entry = (Key, Item);
    type Output = Option<Item>;

    const SERVICE: &str = "DynamoDB";
    const LANE: Lane = Lane::Read;
    const MAX_ENTRIES: usize = 100;

    async fn send(&self, entries: Vec<Self::Entry>) -> Result<Results<Option<Item>>, Miss> {
        let (place, (keys, attributes)): (_, (Vec<_>, _)) =
            (&self.place, entries.into_iter().unzip());
        let wanted = KeysAndAttributes::builder()
            .set_keys(Some(attributes))
            .consistent_read(self.consistent);
        let judge = Judge::default();
        let batch = place.client.batch_get_item();
        let batch = batch.request_items(&place.table, wanted.build().map_err(Miss::unbuilt)?);
        let sent = batch.customize().interceptor(judge.clone()).send().await;
        let output = sent.map_err(|failure| judge.miss(failure))?;

        let left =
            output.unprocessed_keys.iter().flat_map(HashMap::values).flat_map(|left| left.keys());
        let left = leftovers(&keys, left.map(|key| place.key(key)))?;
        let items = output.responses.into_iter().flat_map(HashMap::into_values).flatten();
        let found: HashMap<_, _> = items.map(|item| (place.key(&item), item)).collect();
        let full = !left.is_empty() && found.values().map(size).sum::<usize>() >= NEARLY_FULL;
        let result = |key: Key| match left.contains(&key) {
            true => Err(left_over(full)),
            false => Ok(found.get(&Some(key)).cloned()),
        };
        Ok(keys.into_iter().map(result).collect())
    }
}

/// If a leftover matches nothing that was sent, nothing can be taken as done.
fn leftovers(sent: &[Key], left: impl Iterator<Item = Option<Key>>) -> Result<HashSet<Key>, Miss> {
    left.map(|key| key.filter(|key| sent.contains(key)).ok_or_else(Miss::unanswered)).collect()
}

fn left_over(for_size: bool) -> Miss {
    let verdict = Verdict { quiet: for_size, ..Verdict::throttled(Throttle::Rate) };
    Miss { verdict, error: Some(AwsError::service(200, Some("Unprocessed"), None)) }
}

/// About the bytes that DynamoDB counts.
fn size(item: &Item) -> usize {
    fn of(value: &AttributeValue) -> usize {
        match value {
            AttributeValue::S(text) | AttributeValue::N(text) => text.len(),
            AttributeValue::B(bytes) => bytes.as_ref().len(),
            AttributeValue::Ss(texts) | AttributeValue::Ns(texts) => {
                texts.iter().map(String::len).sum()
            }
            AttributeValue::Bs(all) => all.iter().map(|bytes| bytes.as_ref().len()).sum(),
            AttributeValue::L(values) => values.iter().map(|value| of(value) + 1).sum(),
            AttributeValue::M(members) => size(members),
            _ => 1,
        }
    }
    item.iter().map(|(name, value)| name.len() + of(value)).sum()
}
