//! An item's key, in a form that compares as DynamoDB compares it.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;

pub(super) type Item = HashMap<String, AttributeValue>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Vec<Part>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Bytes(Vec<u8>),
    /// `1.50` comes back as `1.5`, so a number is its sign, significant digits and exponent.
    Number {
        is_negative: bool,
        digits: String,
        exponent: i64,
    },
}

impl Key {
    /// `None` if an attribute is missing, or is not of a type that a key can have.
    pub fn of(item: &Item, names: &[String]) -> Option<Self> {
        let part = |name| match item.get(name)? {
            AttributeValue::S(text) => Some(Part::Text(text.clone())),
            AttributeValue::B(bytes) => Some(Part::Bytes(bytes.as_ref().into())),
            AttributeValue::N(number) => number_part(number),
            _ => None,
        };
        names.iter().map(part).collect::<Option<_>>().map(Self)
    }
}

fn number_part(number: &str) -> Option<Part> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    let shift = (digits.len() - significant.len()) as i64 - fraction.len() as i64;
    Some(match significant.trim_start_matches(['0', '+', '-']) {
        "" => Part::Number { is_negative: false, digits: String::new(), exponent: 0 },
        digits => {
            let exponent = i64::from(exponent.parse::<i32>().ok()?) + shift;
            Part::Number { is_negative: number.starts_with('-'), digits: digits.into(), exponent }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_equal_only_if_their_values_are() {
        let groups = [
            &["0", "-0.0", "0e9"][..],
            &["1.5", "+01.50", "15e-1"],
            &["-1.5"],
            &["150", "1.5E2"],
            &["15"],
        ];
        for (a, b) in groups.iter().flat_map(|a| groups.iter().map(move |b| (a, b))) {
            assert!(
                a.iter().all(|x| b.iter().all(|y| (number_part(x) == number_part(y)) == (a == b)))
            );
        }
    }
}
