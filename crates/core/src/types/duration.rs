//! Reads durations as people write them.

use std::time::Duration;

use super::{Error, ErrorKind, Result};

/// Reads a duration such as `500ms`, `1.5 s` or `2min 30s`, as the client's options and `zkr` do.
///
/// # Errors
///
/// [`InvalidInput`](ErrorKind::InvalidInput), also for a number other than 0 that has no unit.
pub fn parse_duration(text: &str) -> Result<Duration> {
    parse(text)
        .map_err(|cause| Error::new(ErrorKind::InvalidInput, "read a duration", "").because(cause))
}

pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(_) => return Err(format!("it needs a unit, as in {text}s or {text}ms")),
        Err(_) => {}
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write min".to_owned());
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|error| format!("{error}; write it as 500ms, 5s or 2min"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_work_as_people_type_them() {
        for text in ["1500ms", "1.5s", " 1.5 s ", "1s 500ms", "1500MS", "1.5 seconds"] {
            assert_eq!(parse(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn unclear_durations_name_the_doubt() {
        for (text, words) in
            [("5", "5s or 5ms"), ("5M", "minutes or months"), ("soon", "500ms"), ("-1s", "500ms")]
        {
            assert!(parse(text).unwrap_err().contains(words), "{text}");
        }
    }
}
