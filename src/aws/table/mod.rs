//! DynamoDB batches of any size.

mod api;
mod key;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use api::{Place, Reads, Writes};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, DeleteRequest, PutRequest, WriteRequest};
use futures_util::{StreamExt, stream};
use key::Key;

use super::batcher::{BatchApi, Batcher};
use crate::{AwsError, Error, ErrorKind};

type Item = HashMap<String, AttributeValue>;

/// How many entries of one call are under way at once.
const WINDOW: usize = 2000;

/// Writes or reads any number of items of one DynamoDB table. Clones are cheap.
///
/// It fills batches to the service's limits, sends only the leftovers again, and slows down while
/// there are any. If the client is [attached](crate::attach!), it shares that client's guards and
/// settings for the table.
///
/// ```
/// use aws_sdk_dynamodb::types::AttributeValue;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # aws.table("orders").capacity(100, 100);
/// # let dynamodb = aws_sdk_dynamodb::Client::new(&aws.config());
/// let orders = sideline::Table::new(&dynamodb, "orders", ["id"]);
/// let item = |id: u32| [("id".to_owned(), AttributeValue::N(id.to_string()))].into();
/// orders.put_all((0..500).map(item)).await?;
/// assert_eq!(orders.get_all((490..510).map(item)).await?.len(), 10);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Table {
    place: Arc<Place>,
    writes: Batcher<Writes>,
    reads: Batcher<Reads>,
}

impl Table {
    /// The table of this name or ARN. `key` names its partition key, and its sort key if it has one.
    pub fn new(
        client: &Client,
        table: impl AsRef<str>,
        key: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        // So that all of this table's batchers find the same guards.
        let client = crate::attach!(aws_sdk_dynamodb, client);
        let key_names = key.into_iter().map(Into::into).collect();
        let place = Arc::new(Place { client, table: table.as_ref().into(), key_names });
        let reads = batcher(&place, Reads { place: place.clone(), consistent: false });
        Self { writes: batcher(&place, Writes(place.clone())), reads, place }
    }

    /// Makes reads strongly consistent.
    pub fn consistent_reads(self) -> Self {
        Self {
            reads: batcher(&self.place, Reads { place: self.place.clone(), consistent: true }),
            ..self
        }
    }

    /// Puts each item. Those with the same key are written in order.
    ///
    /// # Errors
    ///
    /// The items that were not written. After one fails, later ones with its key are not tried.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, any of the items may have been written.
    pub async fn put_all(&self, items: impl IntoIterator<Item = Item>) -> Result<(), Undone> {
        self.write_all(items, |item| {
            let put = PutRequest::builder().set_item(Some(item)).build().ok();
            WriteRequest::builder().set_put_request(put).build()
        })
        .await
    }

    /// Deletes the item at each key.
    ///
    /// # Errors
    ///
    /// The keys that were not deleted.
    pub async fn delete_all(&self, keys: impl IntoIterator<Item = Item>) -> Result<(), Undone> {
        self.write_all(keys, |key| {
            let delete = DeleteRequest::builder().set_key(Some(key)).build().ok();
            WriteRequest::builder().set_delete_request(delete).build()
        })
        .await
    }

    /// The items that exist at these keys, in the order of the keys, and each once.
    ///
    /// # Errors
    ///
    /// The keys that were not read, with the items that were found at the others.
    pub async fn get_all(&self, keys: impl IntoIterator<Item = Item>) -> Result<Vec<Item>, Undone> {
        let mut seen = HashSet::new();
        let fatal = &refusal(&self.reads);
        // A key with other attributes than those named could be taken for a different one.
        let key_of =
            |item: &Item| self.place.key(item).filter(|_| item.len() == self.place.key_names.len());
        let keys = keys.into_iter().map(|item| (key_of(&item), item));
        let keys: Vec<_> =
            keys.filter(|(key, _)| key.clone().is_none_or(|key| seen.insert(key))).collect();
        let get = |(position, (key, item)): (usize, (_, Item))| async move {
            let result = self.send(&self.reads, key, item.clone(), fatal).await;
            (position, result.map_err(|error| (item, error)))
        };
        let gets = stream::iter(keys.into_iter().enumerate().map(get).collect::<Vec<_>>());
        let mut results: Vec<_> = gets.buffer_unordered(WINDOW).collect().await;
        results.sort_by_key(|(position, _)| *position);

        let mut undone = Undone { left: Vec::new(), found: Vec::new() };
        for (_, result) in results {
            match result {
                Ok(item) => undone.found.extend(item),
                Err(left) => undone.left.push(left),
            }
        }
        if undone.left.is_empty() { Ok(undone.found) } else { Err(undone) }
    }

    async fn write_all(
        &self,
        items: impl IntoIterator<Item = Item>,
        request: fn(Item) -> WriteRequest,
    ) -> Result<(), Undone> {
        // Each chain holds the writes to one key. Only one of them is ever under way.
        let mut chains = Vec::<(_, Vec<_>)>::new();
        let mut places = HashMap::new();
        for (position, item) in items.into_iter().enumerate() {
            let key = self.place.key(&item);
            let place = *places.entry(key.clone()).or_insert(chains.len());
            chains.resize_with(chains.len().max(place + 1), || (key.clone(), Vec::new()));
            chains[place].1.push((position, item));
        }
        drop(places);

        let fatal = &refusal(&self.writes);
        let write = move |(key, chain): (Option<Key>, Vec<(usize, Item)>)| async move {
            let (mut failure, mut left): (Option<Error<AwsError>>, _) = (None, Vec::new());
            for (position, item) in chain {
                failure = match failure {
                    Some(earlier) => Some(earlier.without_effect()),
                    None => self
                        .send(&self.writes, key.clone(), request(item.clone()), fatal)
                        .await
                        .err(),
                };
                left.extend(failure.clone().map(|error| (position, (item, error))));
            }
            left
        };
        let mut left = stream::iter(chains).map(write).buffer_unordered(WINDOW).concat().await;
        left.sort_by_key(|(position, _)| *position);
        let left: Vec<_> = left.into_iter().map(|(_, left)| left).collect();
        if left.is_empty() { Ok(()) } else { Err(Undone { left, found: Vec::new() }) }
    }

    /// Once an error has shown that no entry can succeed, it is `fatal` and the rest are not sent.
    async fn send<A: BatchApi<Entry = (Key, T)>, T>(
        &self,
        batcher: &Batcher<A>,
        key: Option<Key>,
        entry: T,
        fatal: &OnceLock<Error<AwsError>>,
    ) -> Result<A::Output, Error<AwsError>> {
        let Place { table, key_names, .. } = &*self.place;
        let keyless =
            || AwsError::client(format!("the key must be {key_names:?}")).before_sending(table);
        let key = key.filter(|_| !key_names.is_empty()).ok_or_else(keyless)?;
        fatal.get().cloned().map_or(Ok(()), |error| Err(error.without_effect()))?;
        batcher.send((key, entry), 1, None).await.inspect_err(|error| {
            let is_misdirected = error.last().is_some_and(AwsError::is_about_target);
            if error.kind() == ErrorKind::BreakerOpen
                || (error.kind() == ErrorKind::Permanent && is_misdirected)
            {
                fatal.get_or_init(|| error.clone());
            }
        })
    }
}

/// Holds the refusal of a whole call, if the breaker is open as it starts.
fn refusal<A: BatchApi>(batcher: &Batcher<A>) -> OnceLock<Error<AwsError>> {
    let refusal = batcher.guard().map_or_else(Some, |guard| guard.refusal());
    refusal.map_or_else(OnceLock::new, |error| error.with_last(None).into())
}

fn batcher<A: BatchApi>(place: &Place, api: A) -> Batcher<A> {
    Batcher::new(api, place.client.config().interceptors(), &place.table)
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.place.table).finish()
    }
}

/// The part of a [`Table`]'s batch that was not done. No item is in its text.
#[derive(Clone)]
pub struct Undone {
    left: Vec<(Item, Error<AwsError>)>,
    found: Vec<Item>,
}

impl Undone {
    /// Each item or key that was not done, with why, in the order given. It is never empty.
    pub fn left(&self) -> &[(Item, Error<AwsError>)] {
        &self.left
    }

    /// The items that a read did find.
    pub fn found(&self) -> &[Item] {
        &self.found
    }

    /// Takes the items or keys that were not done, ready to be tried again.
    pub fn into_left(self) -> Vec<Item> {
        self.left.into_iter().map(|(item, _)| item).collect()
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the batch not done", self.left.len())?;
        self.left.first().iter().try_for_each(|(_, error)| write!(f, "; the first: {error}"))
    }
}

impl fmt::Debug for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.left.first().map(|(_, error)| error);
        f.debug_struct("Undone").field("left", &self.left.len()).field("first", &first).finish()
    }
}

impl std::error::Error for Undone {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.left.first()?.1.source()
    }
}
