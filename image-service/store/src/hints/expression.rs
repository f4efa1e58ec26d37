//! The grammar of a hint: that of oslo.utils' `specs_matcher`, in any letter case.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::whole_number;

const MAX_VALUE_BYTES: usize = 128;
const MAX_EXPRESSION_BYTES: usize = 4096;
const GIB: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum HintError {
    #[error(
        "a root_device hint has at most {MAX_EXPRESSION_BYTES} bytes, and each of its values 1 to \
         {MAX_VALUE_BYTES}, with no control characters"
    )]
    Length,
    #[error(
        "the root_device hint {0:?} is about text, so its operator must be one of \
         s==, s!=, s<, s<=, s>, s>=, <in> and <or>"
    )]
    Text(String),
    #[error(
        "the root_device hint `size` is {0:?}, but must be a positive number of GiB, alone or after \
         ==, !=, <, <=, >, >= or <or>, or a range such as `<range-in> [ 400 500 ]`"
    )]
    Size(String),
}

/// The results of a comparison that count as a match.
type Accepted = &'static [Ordering];

#[derive(Debug, Clone, Copy)]
enum Operator {
    Or,
    In,
    AllIn,
    RangeIn,
    Text(Accepted),
    Number(Accepted),
}

/// Each comes before those that it starts with.
const OPERATORS: [(&str, Operator); 17] = [
    ("<or>", Operator::Or),
    ("<in>", Operator::In),
    ("<all-in>", Operator::AllIn),
    ("<range-in>", Operator::RangeIn),
    ("s==", Operator::Text(&[Equal])),
    ("s!=", Operator::Text(&[Less, Greater])),
    ("s<=", Operator::Text(&[Less, Equal])),
    ("s>=", Operator::Text(&[Greater, Equal])),
    ("s<", Operator::Text(&[Less])),
    ("s>", Operator::Text(&[Greater])),
    ("==", Operator::Number(&[Equal])),
    ("!=", Operator::Number(&[Less, Greater])),
    ("<=", Operator::Number(&[Less, Equal])),
    (">=", Operator::Number(&[Greater, Equal])),
    ("<", Operator::Number(&[Less])),
    (">", Operator::Number(&[Greater])),
    // Oddly, this means "at least" in OpenStack.
    ("=", Operator::Number(&[Greater, Equal])),
];

/// The operator and its values, of which there is at least one. A lone value is a choice of one.
fn parse(source: &str) -> Result<(Operator, Vec<String>), HintError> {
    if source.len() > MAX_EXPRESSION_BYTES {
        return Err(HintError::Length);
    }
    let text = source.trim().to_lowercase();
    let mut operators = OPERATORS.into_iter();
    let found = operators.find_map(|(name, operator)| Some((operator, text.strip_prefix(name)?)));
    let (operator, values) = match found {
        Some((Operator::Or, rest)) => (Operator::Or, rest.split("<or>").collect()),
        Some((operator, rest)) => (operator, vec![rest]),
        None => (Operator::Or, vec![text.as_str()]),
    };
    let check = |value: &str| {
        let value = value.trim();
        let fits = (1..=MAX_VALUE_BYTES).contains(&value.len());
        let sound = fits && !value.contains(char::is_control);
        sound.then(|| value.into()).ok_or(HintError::Length)
    };
    let values: Result<_, _> = values.into_iter().map(check).collect();
    Ok((operator, values?))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TextHint {
    source: String,
    test: TextTest,
}

#[derive(Debug, Clone)]
enum TextTest {
    OneOf(Vec<String>),
    Not(String),
    Contains(String),
    Sorts(Accepted, String),
}

impl TryFrom<String> for TextHint {
    type Error = HintError;

    fn try_from(source: String) -> Result<Self, HintError> {
        let (operator, mut values) = parse(&source)?;
        let test = match operator {
            Operator::Or | Operator::Text([Equal]) => TextTest::OneOf(values),
            Operator::Text([Less, Greater]) => TextTest::Not(values.remove(0)),
            Operator::Text(accepted) => TextTest::Sorts(accepted, values.remove(0)),
            Operator::In => TextTest::Contains(values.remove(0)),
            Operator::AllIn | Operator::RangeIn | Operator::Number(_) => {
                return Err(HintError::Text(source));
            }
        };
        Ok(Self { source, test })
    }
}

impl From<TextHint> for String {
    fn from(hint: TextHint) -> Self {
        hint.source
    }
}

impl TextHint {
    /// A disk that lacks the attribute matches nothing, not even `s!=`.
    pub fn matches(&self, spellings: &[String]) -> bool {
        let spellings: Vec<_> = spellings
            .iter()
            .map(|it| it.trim().to_lowercase())
            .collect();
        let Some(usual) = spellings.first().filter(|usual| !usual.is_empty()) else {
            return false;
        };
        match &self.test {
            TextTest::OneOf(values) => values.iter().any(|value| spellings.contains(value)),
            TextTest::Not(value) => !spellings.contains(value),
            TextTest::Contains(part) => spellings.iter().any(|it| it.contains(part)),
            TextTest::Sorts(accepted, value) => accepted.contains(&usual.cmp(value)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct SizeHint {
    source: String,
    test: SizeTest,
}

/// In GiB. Few disks have a whole number of them, so equality is that of the size rounded down.
#[derive(Debug, Clone)]
enum SizeTest {
    OneOf(Vec<u64>),
    Not(u64),
    Within(Vec<(Accepted, u64)>),
}

impl SizeTest {
    fn new(operator: Operator, values: &[String]) -> Option<Self> {
        let gib = |text: &str| text.parse::<u64>().ok();
        let positive = |text: &String| gib(text).filter(|&gib| gib > 0);
        let value = &values[0];
        Some(match operator {
            Operator::Or | Operator::Number([Equal]) => {
                Self::OneOf(values.iter().map(positive).collect::<Option<_>>()?)
            }
            Operator::Number([Less, Greater]) => Self::Not(positive(value)?),
            Operator::Number(accepted) => Self::Within(vec![(accepted, positive(value)?)]),
            Operator::RangeIn => {
                let words: Vec<_> = value.split_whitespace().collect();
                let [open @ ("[" | "("), low, high, close @ ("]" | ")")] = words[..] else {
                    return None;
                };
                let (low, high) = gib(low).zip(gib(high)).filter(|(low, high)| low <= high)?;
                let above: Accepted = if open == "[" {
                    &[Greater, Equal]
                } else {
                    &[Greater]
                };
                let below: Accepted = if close == "]" {
                    &[Less, Equal]
                } else {
                    &[Less]
                };
                Self::Within(vec![(above, low), (below, high)])
            }
            Operator::In | Operator::AllIn | Operator::Text(_) => return None,
        })
    }
}

impl TryFrom<Value> for SizeHint {
    type Error = HintError;

    fn try_from(value: Value) -> Result<Self, HintError> {
        let value = whole_number(&value).map_or(value, Value::from);
        let source = value.as_str().map_or_else(|| value.to_string(), Into::into);
        let (operator, values) = parse(&source)?;
        match SizeTest::new(operator, &values) {
            Some(test) => Ok(Self { source, test }),
            None => Err(HintError::Size(source)),
        }
    }
}

impl From<SizeHint> for String {
    fn from(hint: SizeHint) -> Self {
        hint.source
    }
}

impl SizeHint {
    pub fn matches(&self, bytes: u64) -> bool {
        match &self.test {
            SizeTest::OneOf(sizes) => sizes.contains(&(bytes / GIB)),
            SizeTest::Not(size) => bytes / GIB != *size,
            SizeTest::Within(bounds) => bounds
                .iter()
                .all(|(accepted, gib)| accepted.contains(&bytes.cmp(&gib.saturating_mul(GIB)))),
        }
    }
}
