//! Tokens that are created and revoked under the faults of an era.

use super::generator::{ERA_MILLIS, Generator};
use crate::features::GUARDED;

impl Generator {
    /// Creates up to three tokens and revokes most of them, if the seed has tokens. It comes after
    /// the era's faults, which may forbid a change of the cluster config.
    pub fn schedule_tokens(&mut self) {
        let Some(rng) = self.token_rng.as_ref().filter(|_| !self.era.ring_frozen) else {
            return;
        };
        let via = || {
            rng.pick(&self.members)
                .expect("the last member never leaves")
        };
        let mut lines = Vec::new();
        for _ in 0..rng.between(1..=3) {
            let name = format!("t{:x}", rng.word() >> 24);
            let access = rng.one_of(["read", "write", "admin"]);
            let scope = rng.one_of([None, None, Some(GUARDED), Some("default")]);
            let rights = scope.map_or(access.into(), |scope| format!("{access} {scope}"));
            let limits = match access {
                "admin" => "",
                _ => rng.one_of(["", "", " prefix=k", " family=f", " prefix=k family=f"]),
            };

            let created = rng.between(0..=ERA_MILLIS / 2);
            lines.push((
                created,
                format!("token create {name} {rights}{limits} via {} &", via()),
            ));
            for _ in 0..rng.one_of([0, 1, 1, 2]) {
                let revoked = created + rng.between(1..=ERA_MILLIS / 2);
                lines.push((revoked, format!("token revoke {name} via {} &", via())));
            }
        }
        for (time, line) in lines {
            self.at(time, line);
        }
    }
}
