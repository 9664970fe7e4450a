//! What DynamoDB's requests say in their bodies.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

/// The table of a batch or a transaction, if it has only one.
pub(crate) fn only_table(body: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Request<'a> {
        #[serde(borrow, default)]
        request_items: BTreeMap<&'a str, IgnoredAny>,
        #[serde(borrow, default)]
        transact_items: Vec<BTreeMap<&'a str, Action<'a>>>,
    }
    #[derive(Deserialize)]
    struct Action<'a> {
        #[serde(rename = "TableName")]
        table: &'a str,
    }

    let Request { request_items, transact_items } = serde_json::from_slice(body).ok()?;
    let actions = transact_items.into_iter().flat_map(BTreeMap::into_values);
    let mut tables: BTreeSet<_> =
        request_items.into_keys().chain(actions.map(|a| a.table)).collect();
    if tables.len() == 1 { tables.pop_first() } else { None }
}
