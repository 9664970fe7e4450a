//! A DynamoDB table, with its capacity, hot partitions and leftovers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::tokens::Tokens;
use super::wire::{self, Answer, Rejection, check, reject};
use super::{Faults, Registry};
use crate::aws::dynamodb_wire::only_table;
use crate::aws::target::split;
use crate::guard::{lock, now};

const INVALID: &str = "ValidationException";
const MAX_ITEM: usize = 400 * 1024;

/// A simulated table. Clones share it.
#[derive(Clone)]
pub struct Table(Arc<Shared>);

struct Shared {
    name: String,
    faults: Faults,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Access {
    Read,
    Write,
}

struct State {
    key_names: Vec<String>,
    items: BTreeMap<String, Value>,
    /// Reads and writes a second, for the table and for each partition key.
    capacity: [f64; 2],
    key_capacity: [f64; 2],
    /// By partition key, or `None` for the table.
    tokens: HashMap<(Option<String>, Access), Tokens>,
    transactions: HashSet<String>,
    writes: u64,
}

/// One read or write of one item.
struct Step<'a> {
    key: String,
    partition: String,
    access: Access,
    /// What a put stores.
    item: Option<&'a Value>,
    deletes: bool,
}

impl Table {
    /// Names the partition key and the sort key. A new table's key is `id`.
    pub fn key(&self, names: &[&str]) -> &Self {
        lock(&self.0.state).key_names = names.iter().map(|name| (*name).into()).collect();
        self
    }

    /// Sets the items a second that the table can read and write. The default is 40,000 of each.
    pub fn capacity(&self, reads: u32, writes: u32) -> &Self {
        lock(&self.0.state).capacity = [reads, writes].map(f64::from);
        self
    }

    /// Sets the same for each partition key. The defaults are 3,000 and 1,000.
    pub fn key_capacity(&self, reads: u32, writes: u32) -> &Self {
        lock(&self.0.state).key_capacity = [reads, writes].map(f64::from);
        self
    }

    /// Every item, in DynamoDB's JSON.
    pub fn items(&self) -> Vec<Value> {
        lock(&self.0.state).items.values().cloned().collect()
    }

    /// How many writes have been applied.
    pub fn writes(&self) -> u64 {
        lock(&self.0.state).writes
    }

    /// How many requests the table has had.
    pub fn requests(&self) -> u64 {
        self.faults().requests()
    }

    /// The faults in front of the table.
    pub fn faults(&self) -> &Faults {
        &self.0.faults
    }

    pub(super) fn new(name: &str) -> Self {
        let state = State {
            key_names: vec!["id".into()],
            items: BTreeMap::new(),
            capacity: [40_000.0; 2],
            key_capacity: [3000.0, 1000.0],
            tokens: HashMap::new(),
            transactions: HashSet::new(),
            writes: 0,
        };
        Self(Arc::new(Shared {
            name: name.into(),
            faults: Faults::new(),
            state: Mutex::new(state),
        }))
    }

    fn serve(
        &self,
        operation: &str,
        table: &str,
        input: &Value,
    ) -> Result<HttpResponse, Rejection> {
        let state = &mut *lock(&self.0.state);
        let batch = &input["RequestItems"][table];
        let output = match operation {
            "GetItem" | "PutItem" | "UpdateItem" | "DeleteItem" => {
                let step = state.step(operation, input)?;
                let holds = holds(input, state.items.get(&step.key));
                check(holds, "ConditionalCheckFailedException", "the condition is not met")?;
                state.admit(&step).map(|()| json!({ "Item": state.apply(&step) }))
            }
            "BatchWriteItem" => state.batch(list(batch), 25)?.map(|(_, left)| {
                let left = if left.is_empty() { json!({}) } else { json!({ table: left }) };
                json!({ "UnprocessedItems": left })
            }),
            "BatchGetItem" => {
                let gets: Vec<_> = list(&batch["Keys"])
                    .iter()
                    .map(|key| json!({ "Get": { "Key": key } }))
                    .collect();
                state.batch(&gets, 100)?.map(|(found, left)| {
                    let keys: Vec<_> = left.iter().map(|get| &get["Get"]["Key"]).collect();
                    let left = if keys.is_empty() {
                        json!({})
                    } else {
                        json!({ table: { "Keys": keys } })
                    };
                    json!({ "Responses": { table: found }, "UnprocessedKeys": left })
                })
            }
            "TransactWriteItems" => return state.transact(input),
            _ => return Ok(wire::not_modelled(operation)),
        };
        Ok(output.map_or_else(|reason| self.throttle(&reason), |output| wire::respond(Ok(output))))
    }

    fn throttle(&self, reason: &str) -> HttpResponse {
        let resource = wire::arn("dynamodb", &format!("table/{}", self.0.name));
        let body = json!({ "ThrottlingReasons": [{ "reason": reason, "resource": resource }] });
        wire::error_with(400, "ProvisionedThroughputExceededException", body)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.0.name).finish()
    }
}

/// The items that a batch found and the entries that it left, or why it did nothing.
type Batch<'a> = Result<(Vec<Value>, Vec<&'a Value>), String>;

impl State {
    /// `action` is an operation, or the name of a batch's or a transaction's entry.
    fn step<'a>(&self, action: &str, input: &'a Value) -> Result<Step<'a>, Rejection> {
        let item = input.get("Item");
        let attributes = item.unwrap_or(&input["Key"]);
        let parts = self.key_names.iter().map(|name| attributes.get(name).map(Value::to_string));
        let parts = parts
            .collect::<Option<Vec<_>>>()
            .ok_or(reject(INVALID, "a key attribute is missing"))?;
        check(attributes.to_string().len() <= MAX_ITEM, INVALID, "the item is over 400 KB")?;
        let access = if action.starts_with("Get") { Access::Read } else { Access::Write };
        let partition = parts.first().cloned().unwrap_or_default();
        Ok(Step {
            key: parts.concat(),
            partition,
            access,
            item,
            deletes: action.starts_with("Delete"),
        })
    }

    fn steps<'a>(&self, entries: &'a [Value], most: usize) -> Result<Vec<Step<'a>>, Rejection> {
        let step = |entry: &'a Value| {
            let action = entry.as_object().and_then(|actions| actions.iter().next());
            let (action, input) = action.ok_or(reject(INVALID, "an entry is empty"))?;
            self.step(action, input)
        };
        let steps = entries.iter().map(step).collect::<Result<Vec<_>, _>>()?;
        let keys: HashSet<_> = steps.iter().map(|step| &step.key).collect();
        check((1..=most).contains(&steps.len()), INVALID, "too many or too few entries")?;
        check(keys.len() == steps.len(), INVALID, "the list of item keys contains duplicates")?;
        Ok(steps)
    }

    /// Takes capacity for a step, or gives the reason for a throttle.
    fn admit(&mut self, step: &Step<'_>) -> Result<(), String> {
        let access = step.access;
        let limits = [
            (None, self.capacity[access as usize], "Provisioned"),
            (Some(step.partition.clone()), self.key_capacity[access as usize], "KeyRange"),
        ];
        for (whose, rate, kind) in limits.clone() {
            if !self.tokens.entry((whose, access)).or_default().has(1.0, rate, rate, now()) {
                return Err(format!("Table{access:?}{kind}ThroughputExceeded"));
            }
        }
        limits
            .into_iter()
            .for_each(|(whose, ..)| self.tokens.entry((whose, access)).or_default().take(1.0));
        Ok(())
    }

    fn apply(&mut self, step: &Step<'_>) -> Option<Value> {
        if step.access == Access::Read {
            return self.items.get(&step.key).cloned();
        }
        self.writes += 1;
        if let Some(item) = step.item {
            self.items.insert(step.key.clone(), item.clone());
        } else if step.deletes {
            self.items.remove(&step.key);
        }
        None
    }

    fn batch<'a>(&mut self, entries: &'a [Value], most: usize) -> Result<Batch<'a>, Rejection> {
        let mut found = Vec::new();
        let mut left = Vec::new();
        let mut reason = String::new();
        for (step, entry) in self.steps(entries, most)?.iter().zip(entries) {
            match self.admit(step) {
                Ok(()) => found.extend(self.apply(step)),
                Err(throttled) => {
                    reason = throttled;
                    left.push(entry);
                }
            }
        }
        Ok(if left.len() == entries.len() { Err(reason) } else { Ok((found, left)) })
    }

    fn transact(&mut self, input: &Value) -> Result<HttpResponse, Rejection> {
        let steps = self.steps(list(&input["TransactItems"]), 100)?;
        let token = input["ClientRequestToken"].to_string();
        if !self.transactions.contains(&token) {
            let code = |step| self.admit(step).map_or("ProvisionedThroughputExceeded", |()| "None");
            let codes: Vec<_> = steps.iter().map(code).collect();
            if codes.iter().any(|code| *code != "None") {
                let reasons: Vec<_> = codes.iter().map(|code| json!({ "Code": code })).collect();
                return Ok(wire::error_with(
                    400,
                    "TransactionCanceledException",
                    json!({ "CancellationReasons": reasons }),
                ));
            }
            steps.iter().for_each(|step| drop(self.apply(step)));
            self.transactions.insert(token);
        }
        Ok(wire::respond(Ok(json!({}))))
    }
}

pub(super) async fn serve(
    tables: &Registry<Table>,
    operation: &str,
    request: &HttpRequest,
) -> Answer {
    let input: Value = wire::input(request).unwrap_or_default();
    let Some(name) = input["TableName"].as_str().or(only_table(wire::body(request))) else {
        return Ok(wire::not_modelled("a request for several tables or none"));
    };
    let Some(table) = tables.get(split("DynamoDB", name).1) else {
        return Ok(reject("ResourceNotFoundException", "there is no such table").into());
    };
    table
        .faults()
        .around(async { table.serve(operation, name, &input).unwrap_or_else(Into::into) })
        .await
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `item` meets the request's condition. Only `attribute_not_exists(a)` and `a = :b` are
/// understood, and any other is taken to be met.
fn holds(input: &Value, item: Option<&Value>) -> bool {
    let condition = input["ConditionExpression"].as_str().unwrap_or_default();
    let attribute =
        |name: &str| item?.get(input["ExpressionAttributeNames"][name].as_str().unwrap_or(name));
    match condition.split([' ', '(', ')']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        ["attribute_not_exists", name] => attribute(name).is_none(),
        [name, "=", value] => attribute(name) == Some(&input["ExpressionAttributeValues"][value]),
        _ => true,
    }
}
