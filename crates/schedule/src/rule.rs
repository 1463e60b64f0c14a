//! When a job's ticks are due. Times are in milliseconds since 1970.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

const LONGEST_EXPRESSION: usize = 1000;
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// A rule as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Written {
    Cron { cron: String, zone: String },
    Every { every_ms: u64 },
}

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    Cron(Box<Cron>, TimeZone),
    /// At each multiple of this.
    Every(i64),
}

impl Written {
    pub(crate) fn cron(expression: &str, zone: &str) -> Self {
        let cron = Vec::from_iter(expression.split_whitespace()).join(" ");
        Self::Cron { cron, zone: zone.trim().to_owned() }
    }

    pub(crate) fn every(period: Duration) -> Self {
        Self::Every { every_ms: period.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    pub(crate) fn parse(&self) -> Result<Rule, String> {
        let (expression, zone) = match self {
            Self::Every { every_ms }
                if (SHORTEST_PERIOD..=LONGEST_PERIOD)
                    .contains(&Duration::from_millis(*every_ms)) =>
            {
                return Ok(Rule::Every(every_ms.cast_signed()));
            }
            Self::Every { .. } => {
                return Err("its period must be between 10 ms and ten years".to_owned());
            }
            Self::Cron { cron, zone } if cron.len() + zone.len() <= LONGEST_EXPRESSION => {
                (cron, zone)
            }
            Self::Cron { .. } => {
                return Err(format!("its expression has over {LONGEST_EXPRESSION} bytes"));
            }
        };
        // Spring wants both the day and the weekday to match. So does crontab, if either starts with a star.
        let needs_both_days = match Vec::from_iter(expression.split(' '))[..] {
            [_, _, day, _, weekday] => day.starts_with('*') || weekday.starts_with('*'),
            [_, _, _, _, _, _] => true,
            [name] if name.starts_with('@') => false,
            _ => {
                return Err(format!(
                    "{expression:?} needs five fields as in crontab, or six that start with seconds"
                ));
            }
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let parser =
            parser.dom_and_dow(needs_both_days).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(expression).map_err(|error| format!("{expression:?}: {error}"))?;
        let zone = TimeZone::get(zone)
            .or(Err(format!("{zone:?} is no time zone, such as Europe/Berlin or UTC")))?;
        let rule = Rule::Cron(cron.into(), zone);
        rule.after(0).map(|_| rule).ok_or_else(|| format!("{expression:?} is never due"))
    }
}

impl Rule {
    /// The first tick that is later than `time`.
    pub(crate) fn after(&self, time: i64) -> Option<i64> {
        match self {
            Self::Every(period) => (time.div_euclid(*period) + 1).checked_mul(*period),
            Self::Cron(cron, zone) => {
                let start = Timestamp::from_second(time.div_euclid(1000))
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&start, false).ok()?.timestamp().as_millisecond())
            }
        }
    }

    /// The last tick that is not later than `time`.
    pub(crate) fn until(&self, time: i64) -> Option<i64> {
        match self {
            Self::Every(period) => time.div_euclid(*period).checked_mul(*period),
            Self::Cron(cron, zone) => {
                let start = Timestamp::from_second(time.div_euclid(1000))
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                Some(cron.find_previous_occurrence(&start, true).ok()?.timestamp().as_millisecond())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three ticks in Berlin after midnight UTC on `day`, as that clock shows them in UTC.
    fn ticks(expression: &str, day: &str) -> Vec<String> {
        let rule = Written::cron(expression, "Europe/Berlin").parse().unwrap();
        let start = format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap().as_millisecond();
        let ticks =
            Vec::from_iter(std::iter::successors(rule.after(start), |it| rule.after(*it)).take(3));
        for pair in ticks.windows(2) {
            assert_eq!(
                [pair[1] - 1, pair[1], pair[1] + 999].map(|it| rule.until(it)),
                [pair[0], pair[1], pair[1]].map(Some)
            );
        }
        ticks
            .iter()
            .map(|it| Timestamp::from_millisecond(*it).unwrap().to_string()[5..19].to_owned())
            .collect()
    }

    #[test]
    fn a_daily_job_runs_once_on_each_day_that_the_clocks_change() {
        assert_eq!(
            ticks("30 2 * * *", "2027-03-27"),
            ["03-27T01:30:00", "03-28T01:00:00", "03-29T00:30:00"]
        );
        assert_eq!(
            ticks("30 2 * * *", "2027-10-30"),
            ["10-30T00:30:00", "10-31T00:30:00", "11-01T01:30:00"]
        );
        assert_eq!(
            ticks("30 * * * *", "2027-10-31"),
            ["10-31T00:30:00", "10-31T01:30:00", "10-31T02:30:00"]
        );
    }

    #[test]
    fn five_fields_are_crontabs_and_six_are_springs() {
        assert_eq!(
            ticks(" 0\t9 * * mon-FRI ", "2027-01-08"),
            ["01-08T08:00:00", "01-11T08:00:00", "01-12T08:00:00"]
        );
        assert_eq!(
            ticks("0 9 13 * 5", "2027-01-08"),
            ["01-08T08:00:00", "01-13T08:00:00", "01-15T08:00:00"]
        );
        assert_eq!(
            ticks("0 9 */2 * 7", "2027-01-01"),
            ["01-03T08:00:00", "01-17T08:00:00", "01-31T08:00:00"]
        );
        assert_eq!(ticks("5 0 9 13 * FRI", "2027-01-08")[0], "08-13T07:00:05");
        assert_eq!(
            ticks("0/20 * * ? * *", "2027-01-08"),
            ["01-08T00:00:20", "01-08T00:00:40", "01-08T00:01:00"]
        );
        assert_eq!(ticks("0 0 9 ? * MON", "2027-01-08")[0], "01-11T08:00:00");
        assert_eq!(ticks("@daily", "2027-01-08")[0], "01-08T23:00:00");
    }

    #[test]
    fn a_bad_rule_is_refused_with_the_reason() {
        for (written, words) in [
            (Written::cron("0 9 * *", "UTC"), "five fields"),
            (Written::cron("0 9 * * * /bin/report", "UTC"), "/bin/report"),
            (Written::cron("0 25 * * *", "UTC"), "0 25"),
            (Written::cron("0 0 30 2 *", "UTC"), "never due"),
            (Written::cron("@reboot", "UTC"), "@reboot"),
            (Written::cron("0 9 * * *", "Europe/Bonn"), "no time zone"),
            (Written::every(Duration::ZERO), "between 10 ms"),
        ] {
            assert!(written.parse().unwrap_err().contains(words), "{written:?}");
        }
    }
}
