//! Takes one line apart. Whatever is left over at the end is a mistake.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

const LONGEST_TIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A value, or what is wrong with the line.
pub type Parsed<T> = Result<T, String>;

/// The words of a line that have not been taken yet.
pub struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    pub fn of(line: &'a str) -> Self {
        Self(line.split_whitespace().collect())
    }

    /// Takes the first word. `what` names it in the error if there is none.
    pub fn next(&mut self, what: &str) -> Parsed<&'a str> {
        self.optional().ok_or_else(|| format!("{what} is missing"))
    }

    /// Takes the first word, if there is one.
    pub fn optional(&mut self) -> Option<&'a str> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    pub fn last(&mut self, what: &str) -> Parsed<&'a str> {
        self.0.pop().ok_or_else(|| format!("{what} is missing"))
    }

    pub fn rest(&mut self) -> Vec<&'a str> {
        std::mem::take(&mut self.0)
    }

    /// Takes the word, wherever it stands.
    pub fn flag(&mut self, word: &str) -> bool {
        self.position(word).map(|at| self.0.remove(at)).is_some()
    }

    /// Takes `word VALUE`.
    pub fn after(&mut self, word: &str) -> Parsed<Option<&'a str>> {
        let Some(at) = self.position(word) else {
            return Ok(None);
        };
        self.0.remove(at);
        if at == self.0.len() {
            Err(format!("something must follow `{word}`"))
        } else {
            Ok(Some(self.0.remove(at)))
        }
    }

    /// Takes the word and all that follows it.
    pub fn split_at(&mut self, word: &str) -> Option<Self> {
        let at = self.position(word)?;
        Some(Self(self.0.drain(at..).skip(1).collect()))
    }

    /// Takes `name=VALUE`.
    pub fn setting<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let value = |word: &'a str| word.strip_prefix(name)?.strip_prefix('=');
        let Some(at) = self.0.iter().position(|word| value(word).is_some()) else {
            return Ok(None);
        };
        value(self.0.remove(at))
            .map(parse)
            .transpose()
            .map_err(|reason| format!("{name}: {reason}"))
    }

    /// Fails if any word is left.
    pub fn finish(self) -> Parsed<()> {
        self.0
            .first()
            .map_or(Ok(()), |word| Err(format!("`{word}` has no meaning here")))
    }

    fn position(&self, word: &str) -> Option<usize> {
        self.0.iter().position(|&other| other == word)
    }
}

/// A parser of the numbers in this range.
pub fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Parsed<T> {
    move |word| {
        let number = word.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "`{word}` is not a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub fn percent(word: &str) -> Parsed<u32> {
    let share = word
        .strip_suffix('%')
        .and_then(|digits| number(0..=100)(digits).ok());
    share.ok_or_else(|| format!("`{word}` is not a share from 0% to 100%"))
}

pub fn time(word: &str) -> Parsed<Duration> {
    let time = humantime::parse_duration(word)
        .ok()
        .filter(|&time| time <= LONGEST_TIME);
    time.ok_or_else(|| format!("`{word}` is not a time of at most a day, such as 250ms or 2s"))
}

/// In microseconds. It may be years, but no clock can be set to before 1970.
pub fn clock_error(word: &str) -> Parsed<i64> {
    const LARGEST: Duration = Duration::from_secs(50 * 366 * 24 * 3600);
    match humantime::parse_duration(word) {
        Ok(error) if error <= LARGEST => Ok(error.as_micros() as i64),
        _ => Err(format!(
            "`{word}` is not a time of at most 50 years, such as 3s or 1y"
        )),
    }
}

pub fn text(word: &str) -> Parsed<String> {
    if word.is_empty() {
        Err("the value is missing".into())
    } else {
        Ok(word.to_owned())
    }
}
