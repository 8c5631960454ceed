//! Turns readings of clocks into one time.
//!
//! A peer read its clock at some moment of a round trip, so a reading is an interval, and so is the
//! median of several. The agreed time moves only as far as it must to lie within that. Slow round
//! trips widen the interval, and so leave a good time alone.

use std::time::Duration;

use crate::protocol::WallTime;

/// Clocks that differ by more than this disagree.
pub const TOLERANCE: Duration = Duration::from_secs(1);

/// The bounds of what a clock shows at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub earliest: WallTime,
    pub latest: WallTime,
}

/// What a peer's clocks show at one instant.
#[derive(Clone, Copy, Debug)]
pub struct PeerClocks {
    pub own: Interval,
    pub agreed: Option<Interval>,
}

/// How a node that had no agreed time has come by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstTime {
    Measured(WallTime),
    /// Two clocks disagreed, and the peer's agreed time decided.
    Inherited(WallTime),
}

/// The first agreed time, if these clocks can tell it although one of them may be wrong.
pub fn first_time(own_clock: WallTime, peers: &[PeerClocks]) -> Option<FirstTime> {
    match peers {
        [] => None,
        [peer] if peer.own.confirms(own_clock) => Some(FirstTime::Measured(own_clock)),
        [peer] => peer.agreed.map(|agreed| {
            FirstTime::Inherited(if agreed.confirms(own_clock) {
                own_clock
            } else {
                agreed.nearest(own_clock)
            })
        }),
        _ => Some(FirstTime::Measured(corrected(own_clock, own_clock, peers))),
    }
}

/// The time nearest to `agreed` that the median of the clocks allows. Of an even number of clocks,
/// that is anything between the middle two. So two clocks move the time only if both do.
pub fn corrected(agreed: WallTime, own_clock: WallTime, peers: &[PeerClocks]) -> WallTime {
    if peers.is_empty() {
        return agreed;
    }
    let sorted = |bound: fn(&PeerClocks) -> WallTime| {
        let mut times: Vec<_> = peers.iter().map(bound).chain([own_clock]).collect();
        times.sort_unstable();
        times
    };
    let count = peers.len() + 1;
    let median = Interval {
        earliest: sorted(|peer| peer.own.earliest)[(count - 1) / 2],
        latest: sorted(|peer| peer.own.latest)[count / 2],
    };
    median.nearest(agreed)
}

impl Interval {
    pub fn exactly(time: WallTime) -> Self {
        Self {
            earliest: time,
            latest: time,
        }
    }

    /// The least by which the clock differs from `time`.
    pub fn distance(self, time: WallTime) -> Duration {
        Duration::from_micros(self.nearest(time).0.abs_diff(time.0))
    }

    pub fn confirms(self, time: WallTime) -> bool {
        self.distance(time) <= TOLERANCE
    }

    fn nearest(self, time: WallTime) -> WallTime {
        time.max(self.earliest).min(self.latest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: u64 = 1_000_000;
    const YEAR: u64 = 365 * 24 * 3600 * SECOND;
    const TRUTH: WallTime = WallTime(60 * YEAR);
    const AHEAD: WallTime = WallTime(61 * YEAR);
    const BEHIND: WallTime = WallTime(59 * YEAR);

    fn peer(clock: WallTime) -> PeerClocks {
        PeerClocks {
            own: Interval::exactly(clock),
            agreed: None,
        }
    }

    #[test]
    fn two_clocks_that_disagree_tell_no_time() {
        assert_eq!(first_time(TRUTH, &[]), None);
        for wrong in [AHEAD, BEHIND] {
            assert_eq!(first_time(TRUTH, &[peer(wrong)]), None);
            assert_eq!(first_time(wrong, &[peer(TRUTH)]), None);
        }
        let agreeing = first_time(TRUTH, &[peer(TRUTH)]);
        assert_eq!(agreeing, Some(FirstTime::Measured(TRUTH)));
    }

    #[test]
    fn a_peers_agreed_time_decides_between_two_clocks() {
        let agreed = Some(Interval::exactly(TRUTH));
        for (ours, theirs) in [(TRUTH, AHEAD), (AHEAD, TRUTH), (BEHIND, TRUTH)] {
            let peer = PeerClocks {
                agreed,
                ..peer(theirs)
            };
            assert_eq!(first_time(ours, &[peer]), Some(FirstTime::Inherited(TRUTH)));
        }
    }

    #[test]
    fn clocks_that_are_stepped_together_move_the_time() {
        for stepped in [AHEAD, BEHIND] {
            assert_eq!(corrected(TRUTH, stepped, &[]), TRUTH);
            for peers in 1..=4 {
                let peers = vec![peer(stepped); peers];
                assert_eq!(corrected(TRUTH, stepped, &peers), stepped);
            }
            let half = [peer(stepped), peer(TRUTH), peer(TRUTH)];
            assert_eq!(corrected(TRUTH, stepped, &half), TRUTH);
        }
    }

    proptest! {
        #[test]
        fn one_wrong_clock_never_moves_the_time_away_from_the_truth(
            delays in prop::collection::vec((0..SECOND / 2, 0..SECOND / 2), 1..=4),
            culprit in 0..5usize,
            wrong in prop_oneof![any::<u64>(), TRUTH.0 - 3 * SECOND..TRUTH.0 + 3 * SECOND],
            agreed in BEHIND.0..AHEAD.0,
        ) {
            let clock = |node| if node == culprit { wrong } else { TRUTH.0 };
            let mut peers = Vec::new();
            for (node, (there, back)) in (1..).zip(delays) {
                let own = Interval {
                    earliest: WallTime(clock(node).saturating_sub(back)),
                    latest: WallTime(clock(node).saturating_add(there)),
                };
                peers.push(PeerClocks { own, agreed: None });
            }
            let own_clock = WallTime(clock(0));
            let error = |time: WallTime| time.0.abs_diff(TRUTH.0);

            prop_assert_eq!(corrected(TRUTH, own_clock, &peers), TRUTH);
            let agreed = WallTime(agreed);
            prop_assert!(error(corrected(agreed, own_clock, &peers)) <= error(agreed));
            match first_time(own_clock, &peers) {
                Some(FirstTime::Measured(time)) if culprit == 0 => {
                    prop_assert!(error(time) <= 2 * SECOND);
                }
                Some(first) => prop_assert_eq!(first, FirstTime::Measured(TRUTH)),
                None => prop_assert_eq!(peers.len(), 1),
            }
        }
    }
}
