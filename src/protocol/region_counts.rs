//! A namespace's `regions`, as a flag or a query has them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Code, Error};

/// As text it is `eu=3,us=3`, or `none` for the home region alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionCounts(pub BTreeMap<String, u8>);

impl FromStr for RegionCounts {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut counts = BTreeMap::new();
        for part in text.split(',').filter(|_| text != "none") {
            let pair = part.split_once('=');
            let pair =
                pair.and_then(|(region, count)| Some((region.trim(), count.trim().parse().ok()?)));
            if pair.is_none_or(|(region, count)| counts.insert(region.into(), count).is_some()) {
                let detail =
                    format!("{text:?} does not give each region one count, as eu=3,us=3 does");
                return Err(Error::new(Code::BadRequest, detail));
            }
        }
        Ok(Self(counts))
    }
}

impl fmt::Display for RegionCounts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("none");
        }
        let parts = self
            .0
            .iter()
            .map(|(region, count)| format!("{region}={count}"));
        f.write_str(&Vec::from_iter(parts).join(","))
    }
}
