//! Giving up the bytes of an expired version, while the version itself must stay.
//!
//! To delete what has expired takes every replica, since one that is away may have accepted a later
//! expiry. Until it is back, the others *free* the version: they keep its dot and its expiry, and drop
//! its bytes. That spreads as a touch does, and can be undone by a replica that still has the bytes:
//!
//! - A real touch wins the merge, and brings the bytes along.
//! - A replica for which the version has not expired, as when it has prolonged the whole collection,
//!   *restores* it.

use super::{Dot, Expiry, Payload, Record, Role, Version};
use crate::protocol::WallTime;

impl Record {
    /// Whether it has content that a reader may be shown, if that has not expired. Any other record is
    /// *dead*. The passing of time does not change this.
    #[inline]
    pub fn is_live(&self) -> bool {
        self.versions.iter().any(Version::is_content)
    }

    #[inline]
    pub fn has_freed(&self) -> bool {
        self.versions.iter().any(|it| it.expiry.is_freed())
    }

    /// From when on the expiry sweep has work to do here, even with a replica away.
    #[inline]
    pub fn first_due(&self) -> Option<WallTime> {
        let due = |version: &Version| {
            let until = version.expiry.until?;
            (!version.expiry.is_freed() || self.has_content_behind(version)).then_some(until)
        };
        self.versions.iter().filter_map(due).min()
    }

    /// Takes back from `before` the versions that have been freed since, if they are `wanted`.
    /// Returns whether there were any.
    pub fn restore(&mut self, before: &Record, wanted: impl Fn(&Version) -> bool) -> bool {
        let mut has_restored = false;
        for version in self.versions.iter_mut().filter(|it| it.expiry.is_freed()) {
            let mut earlier = before.versions.iter();
            let whole = earlier.find(|it| it.dot == version.dot && !it.expiry.is_freed());
            if let Some(whole) = whole.filter(|_| wanted(version)) {
                version.payload = whole.payload.clone();
                version.expiry = version.expiry.turned();
                has_restored = true;
            }
        }
        has_restored
    }

    /// Frees these versions, unless their expiries have changed.
    pub(super) fn free(&mut self, expired: &[(Dot, Expiry)]) {
        for version in &mut self.versions {
            if !version.expiry.is_freed() && expired.contains(&(version.dot, version.expiry)) {
                version.expiry = version.expiry.turned();
                // Its chunks are needed for as long as a replica may restore it.
                if !version.payload.is_manifest() {
                    version.payload = Payload {
                        attributes: version.payload.attributes,
                        ..Payload::default()
                    };
                }
            }
        }
    }

    /// Whether a freed version may keep readers from another, which is then not as live as it looks.
    #[cold]
    fn has_content_behind(&self, freed: &Version) -> bool {
        let mut content = self.versions.iter().filter(|it| it.is_content());
        content.any(|other| match freed.role() {
            Role::Lifetime => {
                !other.role().has_own_expiry() && other.generation() <= freed.generation()
            }
            Role::Value => other.role() == Role::Value && other.dot < freed.dot,
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version::{Actor, GcEpoch};

    const DOT: Dot = Dot {
        counter: 1,
        actor: Actor(10),
    };

    /// A copy that has the bytes, and one that has freed them.
    fn copies() -> (Record, Record) {
        let expiry = Expiry::until(Some(WallTime(100)));
        let payload = Payload::value("bytes".into(), None);
        let mut whole = Record::default();
        whole.add(
            Version {
                dot: DOT,
                payload,
                expiry,
            },
            GcEpoch(1),
        );
        let mut freed = whole.clone();
        freed.free(&[(DOT, expiry)]);
        (whole, freed)
    }

    fn merged(a: &Record, b: &Record) -> Record {
        let [mut one_way, mut other_way] = [a.clone(), b.clone()];
        one_way.merge(b);
        other_way.merge(a);
        assert_eq!(one_way, other_way);
        one_way
    }

    #[test]
    fn freeing_spreads_and_leaves_a_dead_record() {
        let (whole, freed) = copies();
        let both = merged(&whole, &freed);
        assert!(both.versions()[0].payload.bytes.is_empty());
        assert!(whole.is_live() && !both.is_live());
        assert_eq!(both.first_due(), None);
    }

    #[test]
    fn a_touch_or_a_restore_brings_the_bytes_back() {
        let (whole, freed) = copies();
        let mut touched = whole.clone();
        touched.update_expiry(&[DOT], Expiry::default().touched(WallTime(50), None));
        let mut restored = freed.clone();
        assert!(restored.restore(&whole, |_| true));

        for copy in [touched, restored] {
            let both = merged(&copy, &freed);
            assert_eq!(both.versions()[0].payload.bytes, "bytes");
            assert!(!both.versions()[0].expiry.is_over(WallTime(99)));
        }
    }
}
