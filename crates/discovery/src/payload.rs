//! The forms of an instance's payload that Java can read.
//!
//! Curator stores a payload with the name of its class: as an `@class` key in an object, and as a pair
//! `[class, value]` for anything else but text, numbers and booleans. A Java reader takes every array
//! for such a pair, and one instance that it cannot read fails its query for the whole service.

use serde_json::{Value, json};

const CLASS_KEY: &str = "@class";

/// `payload` as Curator stores an instance of `class`.
pub(crate) fn with_class(class: &str, payload: Value) -> Value {
    match payload {
        Value::Null => Value::Null,
        Value::Object(mut fields) => {
            fields.insert(CLASS_KEY.to_owned(), class.into());
            Value::Object(fields)
        }
        other => json!([class, other]),
    }
}

/// Why no Java reader could take `payload`, whichever classes it has.
pub(crate) fn flaw(payload: &Value) -> Option<&'static str> {
    match payload {
        Value::Array(items) => match items.as_slice() {
            [Value::String(class), _] if is_qualified_class(class) => None,
            _ => Some(
                "Java reads an array only as [\"package.Class\", value], and this payload would fail \
                 its queries for the whole service; use with_java_payload(\"java.util.ArrayList\", ..) \
                 or put the array in an object",
            ),
        },
        _ => match &payload[CLASS_KEY] {
            Value::Null => None,
            Value::String(class) if is_class(class) => None,
            _ => Some(
                "the payload's \"@class\" is not the name of a Java class, and would fail Java's queries \
                 for the whole service",
            ),
        },
    }
}

fn is_class(name: &str) -> bool {
    let is_identifier = |part: &str| {
        part.starts_with(|first: char| !first.is_numeric())
            && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '$'))
    };
    without_parameters(name).split('.').all(is_identifier)
}

/// Stricter than [`is_class`], since a list of two words or two host names must not pass for a pair.
fn is_qualified_class(name: &str) -> bool {
    if let Some(element) = name.strip_prefix('[').map(|rest| rest.trim_start_matches('[')) {
        // An array class, such as `[B` or `[Ljava.lang.String;`.
        let class = element.strip_prefix('L').and_then(|rest| rest.strip_suffix(';'));
        return class.is_some_and(is_class) || (element.len() == 1 && "BCDFIJSZ".contains(element));
    }
    let simple_name = without_parameters(name).rsplit_once('.').map(|(_, simple)| simple);
    is_class(name) && simple_name.is_some_and(|simple| simple.starts_with(char::is_uppercase))
}

/// Some classes are stored with their type parameters, as in `java.util.EnumSet<com.example.Zone>`.
fn without_parameters(name: &str) -> &str {
    name.split_once('<').map_or(name, |(class, _)| class)
}
