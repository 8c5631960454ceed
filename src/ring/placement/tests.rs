//! Placement against a slow statement of its rule, and the balance and movement of planned rings.

use std::collections::BTreeSet;

use super::*;
use crate::ring::planner::fair_load::{self, COPY};
use crate::ring::planner::rng::FixedRng;

#[test]
fn preference_lists_match_the_slow_rule_for_1_to_100_nodes() {
    let mut rng = FixedRng(1);
    for nodes in 1..=100 {
        for zones in [0, 2, 3, 9] {
            let members = member::normalized(
                (0..nodes)
                    .map(|i| skewed_member(i, zones, &mut rng))
                    .collect(),
            );
            // Random owners, so that some nodes and zones are rare and some own nothing.
            let owners =
                (0..=rng.below(if nodes < 20 { 40 } else { 12 })).map(|_| rng.below(members.len()));
            let ring = Ring::new(members.clone(), owners.collect::<Vec<_>>());
            for partition in ring.each_partition() {
                let list = slow_preference_list(&ring, partition);
                assert_eq!(
                    ring.preference_list(partition),
                    list,
                    "{partition} of {ring:?}"
                );
                for n in 1..=MAX_REPLICAS {
                    assert_eq!(ring.replicas(partition, n), &list[..n.min(list.len())]);
                }
            }
        }
    }
}

#[test]
fn windows_of_every_width_hold_the_replicas() {
    let mut rng = FixedRng(2);
    for case in 0..300 {
        let members = (0..=rng.below(9) as u64)
            .map(|i| skewed_member(i, case % 6, &mut rng))
            .collect();
        let members = member::normalized(members);
        let owners = (0..40)
            .map(|p| {
                if p < members.len() {
                    p
                } else {
                    rng.below(members.len())
                }
            })
            .collect();
        let ring = Ring::new(members, owners);
        for n in 1..=MAX_REPLICAS {
            let windows = ReplicaWindow::all(&ring.owners, &member::zones(&ring.members), n);
            for (partition, window) in ring.each_partition().zip(windows) {
                let held: BTreeSet<_> = window
                    .members()
                    .iter()
                    .map(|&i| ring.members[i as usize].node)
                    .collect();
                assert_eq!(held, ring.replicas(partition, n).iter().copied().collect());
            }
        }
    }
}

#[test]
fn random_joins_and_leaves_never_double_a_node_or_needlessly_a_zone() {
    for seed in 0..60 {
        let mut rng = FixedRng(seed << 32);
        let partitions = rng.pick(&[1, 2, 3, 5, 8, 16, 64]) as u32;
        let n = rng.pick(&[1, 2, 3, 3, 3, 5, 7]);
        let zones = rng.below(6);
        let is_even = seed % 2 == 0;
        let mut members = vec![nth_member(0, zones)];
        let mut ring = Ring::bootstrap(partitions, members[0].clone());
        for i in (1..60).step_by(3) {
            for _ in 0..rng.pick(&[0, 0, 1, 1, 3]).min(members.len()) {
                members.swap_remove(rng.below(members.len()));
            }
            for i in i..i + rng.pick(&[0, 1, 1, 3]).max(usize::from(members.is_empty())) as u64 {
                members.push(if is_even {
                    nth_member(i, zones)
                } else {
                    skewed_member(i, zones, &mut rng)
                });
            }
            ring = ring.plan(&members, n);
            assert_eq!(ring.members(), member::normalized(members.clone()));
            assert_spread(&ring, n);
        }
    }
}

#[test]
fn joins_and_leaves_stay_balanced_and_move_little() {
    let mut ring = Ring::bootstrap(1024, nth_member(0, 0));
    let mut joins = Vec::new();
    let mut leaves = Vec::new();
    for nodes in [1, 5, 11, 26, 45, 70, 96] {
        let mut members: Vec<RingMember> = (0..nodes).map(|i| nth_member(i, 0)).collect();
        ring = ring.plan(&members, 3);
        assert_balanced(&ring);
        for i in nodes..nodes + 4 {
            members.push(nth_member(i, 0));
            joins.extend(change_members(&mut ring, &members));
            assert_balanced(&ring);
        }
        for _ in 0..2 {
            members.remove(0);
            leaves.extend(change_members(&mut ring, &members));
            assert_balanced(&ring);
        }
    }
    assert!(mean(&joins) <= 1.15, "{joins:?}");
    assert!(mean(&leaves) <= 1.15, "{leaves:?}");
}

#[test]
fn many_nodes_can_join_at_once() {
    for (nodes, zones) in [(30, 3), (100, 0), (100, 5)] {
        let members: Vec<RingMember> = (0..nodes).map(|i| nth_member(i, zones)).collect();
        let ring = Ring::bootstrap(1024, nth_member(0, zones)).plan(&members, 3);
        assert_balanced(&ring);
        assert_spread(&ring, 3);
    }
}

#[test]
fn loads_follow_weights_as_far_as_zones_allow() {
    // Each node's zone and weight, and the percentage of the partitions that it should hold.
    let cases: [&[(&str, u32, usize)]; 6] = [
        &[
            ("a", 1, 30),
            ("b", 1, 30),
            ("c", 2, 60),
            ("d", 3, 90),
            ("e", 3, 90),
        ],
        // No node holds a partition twice.
        &[
            ("a", 1000, 100),
            ("b", 1, 50),
            ("c", 1, 50),
            ("d", 1, 50),
            ("e", 1, 50),
        ],
        // Three zones hold one copy each, whatever their sizes.
        &[
            ("a", 1, 100),
            ("b", 1, 25),
            ("b", 3, 75),
            ("c", 1, 25),
            ("c", 1, 25),
            ("c", 2, 50),
        ],
        // Of four zones, the large one holds no more than one copy.
        &[
            ("a", 4, 50),
            ("a", 4, 50),
            ("b", 1, 50),
            ("c", 1, 50),
            ("d", 2, 100),
        ],
        // Of two zones, the small one holds no less.
        &[
            ("a", 1, 50),
            ("a", 1, 50),
            ("b", 9, 50),
            ("b", 9, 50),
            ("b", 9, 50),
            ("b", 9, 50),
        ],
        // Two nodes hold everything.
        &[("a", 1, 100), ("a", 5, 100)],
    ];
    for case in cases {
        let to_member = |(&(zone, weight, _), i): (&(&str, u32, usize), u64)| RingMember {
            node: NodeId(i),
            zone: Some(zone.into()),
            weight,
        };
        let members: Vec<RingMember> = case.iter().zip(0..).map(to_member).collect();
        let ring = Ring::bootstrap(400, members[0].clone()).plan(&members, 3);
        assert_spread(&ring, 3);
        let loads = loads(&ring, 3);
        let is_fair = loads
            .iter()
            .zip(case)
            .all(|(load, &(.., percent))| load.abs_diff(percent * 4) <= 8);
        assert!(is_fair, "{loads:?} for {case:?}");
    }
}

#[test]
fn a_new_weight_moves_little() {
    let mut members: Vec<RingMember> = (0..9).map(|i| nth_member(i, 0)).collect();
    let before = Ring::bootstrap(1024, nth_member(0, 0)).plan(&members, 3);
    members[4].weight = 2;
    let after = before.plan(&members, 3);
    assert!((after.held_by(members[4].node, 3) as f64 / 3072.0 - 0.2).abs() < 0.005);
    assert!(moved_copies(&before, &after) as f64 <= 1.15 * 3072.0 * (0.2 - 1.0 / 9.0));
}

#[test]
fn owners_are_even_while_every_node_holds_everything() {
    let ring = Ring::bootstrap(1024, nth_member(0, 0))
        .plan(&[nth_member(0, 0), nth_member(1, 0), nth_member(2, 0)], 3);
    assert!(
        loads(&ring, 1).iter().all(|owned| owned.abs_diff(341) <= 2),
        "{:?}",
        loads(&ring, 1)
    );
}

#[test]
fn a_plan_is_the_same_everywhere() {
    let mut members: Vec<RingMember> = (0..5).map(|i| nth_member(i, 4)).collect();
    let first = Ring::bootstrap(16, nth_member(0, 4));
    let ring = first.plan(&members, 3);
    // These may change with the planner, but not with the machine or the build.
    assert_eq!(
        ring.owners,
        [3, 2, 1, 1, 4, 0, 4, 3, 2, 2, 0, 3, 0, 4, 1, 2]
    );
    members.reverse();
    assert_eq!(first.plan(&members, 3), ring);
    assert_eq!(ring.plan(&members, 3), ring);
    assert_eq!(ring.plan(&[], 3), ring);
}

#[test]
fn a_replacement_takes_over_exactly_the_old_copies() {
    let members: Vec<RingMember> = (0..6).map(|i| nth_member(i, 3)).collect();
    let before = Ring::bootstrap(64, nth_member(0, 3)).plan(&members, 3);
    let old = members[2].node;
    let new = nth_member(8, 3);
    let after = before.replace(old, new.clone());
    for partition in before.each_partition() {
        let renamed = before
            .preference_list(partition)
            .into_iter()
            .map(|n| if n == old { new.node } else { n });
        assert_eq!(
            after.preference_list(partition),
            renamed.collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_ring_is_checked_when_it_is_decoded() {
    let decode = |members: &[RingMember], owners: &[usize]| {
        rmp_serde::from_slice::<Ring>(&rmp_serde::to_vec(&(members, owners)).unwrap())
    };
    let members = member::normalized(vec![nth_member(0, 0), nth_member(1, 0)]);
    let ring = Ring::new(members.clone(), vec![0, 1, 1]);
    assert_eq!(
        rmp_serde::from_slice::<Ring>(&rmp_serde::to_vec(&ring).unwrap()).unwrap(),
        ring
    );
    for (bad, cause) in [
        (decode(&members, &[]), "0 partitions"),
        (decode(&members, &[0, 2]), "partition 1 has no seat"),
        (decode(&[], &[0]), "partition 0 has no seat"),
        (decode(&[nth_member(0, 0), nth_member(0, 0)], &[0]), "twice"),
        (
            decode(
                &[RingMember {
                    weight: 0,
                    ..nth_member(0, 0)
                }],
                &[0],
            ),
            "weight 0",
        ),
    ] {
        let error = bad.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Grows a ring to 100 nodes one by one and shrinks it again, five times for each layout.
#[test]
#[ignore = "prints the table in docs/placement.md; run it with --release"]
#[expect(
    clippy::disallowed_methods,
    reason = "a benchmark reads the real clock"
)]
fn placement_figures() {
    type Layout = fn(u64) -> RingMember;
    let layouts: [(&str, Layout); 5] = [
        ("No zones", |i| nth_member(i, 0)),
        ("3 zones", |i| nth_member(i, 3)),
        ("5 zones", |i| nth_member(i, 5)),
        ("Zones of 4:2:1:1", |i| RingMember {
            zone: Some("abcadaba"[i as usize % 8..][..1].into()),
            ..nth_member(i, 0)
        }),
        ("Weights 1, 2 and 3", |i| RingMember {
            weight: 1 + i as u32 % 3,
            ..nth_member(i, 0)
        }),
    ];
    let most = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    for (name, layout) in layouts {
        let [mut small, mut large, mut joins, mut leaves, mut millis] = [const { Vec::new() }; 5];
        for first in (0..5).map(|run| run * 1000) {
            let all: Vec<RingMember> = (first..first + 100).map(layout).collect();
            let mut ring = Ring::bootstrap(1024, all[0].clone());
            for members in (2..=100)
                .map(|end| &all[..end])
                .chain((1..100).map(|start| &all[start..]))
            {
                let moves = if members.len() > ring.members.len() {
                    &mut joins
                } else {
                    &mut leaves
                };
                let start = std::time::Instant::now();
                let next = ring.plan(members, 3);
                millis.push(start.elapsed().as_secs_f64() * 1e3);
                moves.extend(movement(&ring, &next));
                ring = next;
                let ratios = loads(&ring, 3)
                    .into_iter()
                    .zip(fair_loads(&ring))
                    .map(|(l, f)| l as f64 / f);
                if members.len() <= 30 {
                    small.extend(ratios);
                } else {
                    large.extend(ratios);
                }
            }
        }
        print!("| {name} | {:.3} | {:.3} ", most(&small), most(&large));
        print!("| {:.2} | {:.2} ", mean(&joins), mean(&leaves));
        println!("| {:.0} ms | {:.0} ms |", mean(&millis), most(&millis));
    }
}

/// The rule as `preference_list` states it, one entry at a time.
fn slow_preference_list(ring: &Ring, partition: Partition) -> Vec<NodeId> {
    let count = ring.owners.len();
    let clockwise =
        (0..count).map(|i| &ring.members[ring.owners[(usize::from(partition.0) + i) % count]]);
    let mut list: Vec<&RingMember> = Vec::new();
    for mut waiting in [clockwise.collect::<Vec<_>>(), ring.members.iter().collect()] {
        waiting.retain(|member| !list.iter().any(|listed| listed.node == member.node));
        while let Some(&nearest) = waiting.first() {
            let has_unused_zone = |member: &&RingMember| {
                member.zone.is_none() || list.iter().all(|l| l.zone != member.zone)
            };
            let next = waiting
                .iter()
                .copied()
                .find(has_unused_zone)
                .unwrap_or(nearest);
            waiting.retain(|member| member.node != next.node);
            list.push(next);
        }
    }
    list.iter().map(|member| member.node).collect()
}

/// Nodes take turns among `zones` zones, or have none if that is 0. Their ids are in no order.
fn nth_member(i: u64, zones: usize) -> RingMember {
    let zone = (i as usize)
        .checked_rem(zones)
        .map(|zone| format!("z{zone}"));
    RingMember {
        node: NodeId(xxhash_rust::xxh3::xxh3_64(&i.to_le_bytes())),
        zone,
        weight: 1,
    }
}

/// A node with any weight, most often in the first zones, and now and then in none.
fn skewed_member(i: u64, zones: usize, rng: &mut FixedRng) -> RingMember {
    let zone = rng.below(zones + 1).min(rng.below(zones + 1));
    let zone = (zone < zones).then(|| format!("z{zone}"));
    RingMember {
        zone,
        weight: rng.pick(&[1, 1, 1, 2, 7, 1000]) as u32,
        ..nth_member(i, 0)
    }
}

fn assert_spread(ring: &Ring, n: usize) {
    let zones = member::zones(&ring.members);
    let zone_of = |node: &NodeId| {
        zones[ring
            .members
            .iter()
            .position(|member| member.node == *node)
            .unwrap()]
    };
    let all_zones = BTreeSet::from_iter(&zones).len();
    for partition in ring.each_partition() {
        let replicas = ring.replicas(partition, n);
        assert_eq!(
            BTreeSet::from_iter(replicas).len(),
            n.min(zones.len()),
            "{ring:?}"
        );
        assert_eq!(
            BTreeSet::from_iter(replicas.iter().map(zone_of)).len(),
            n.min(all_zones),
            "{ring:?}"
        );
    }
}

fn assert_balanced(ring: &Ring) {
    let loads: Vec<f64> = loads(ring, 3).into_iter().map(|load| load as f64).collect();
    let limit = mean(&loads) * if loads.len() <= 30 { 1.02 } else { 1.05 };
    assert!(loads.iter().all(|&load| load <= limit), "{loads:?}");
}

/// Plans one join or leave, and returns its [`movement`].
fn change_members(ring: &mut Ring, members: &[RingMember]) -> Option<f64> {
    let next = ring.plan(members, 3);
    movement(&std::mem::replace(ring, next), ring)
}

/// Copies moved over the least possible: a joiner's fair load, or what a leaver held. Up to three
/// nodes there is no choice to judge.
fn movement(from: &Ring, to: &Ring) -> Option<f64> {
    let joined = to
        .members
        .iter()
        .position(|member| !from.contains(member.node));
    let left = from
        .members
        .iter()
        .position(|member| !to.contains(member.node));
    let least = joined
        .map(|i| fair_loads(to)[i])
        .or_else(|| left.map(|i| loads(from, 3)[i] as f64))?;
    (to.members.len() > 3).then(|| moved_copies(from, to) as f64 / least)
}

/// With N = 3.
fn moved_copies(from: &Ring, to: &Ring) -> usize {
    let new_replicas = |partition| {
        let (old, new) = (from.replicas(partition, 3), to.replicas(partition, 3));
        new.iter().filter(|node| !old.contains(node)).count()
    };
    from.each_partition().map(new_replicas).sum()
}

fn loads(ring: &Ring, n: usize) -> Vec<usize> {
    let mut loads = vec![0; ring.members.len()];
    for node in ring
        .each_partition()
        .flat_map(|partition| ring.replicas(partition, n))
    {
        loads[ring.members.partition_point(|member| member.node < *node)] += 1;
    }
    loads
}

fn fair_loads(ring: &Ring) -> Vec<f64> {
    let loads = fair_load::fair_loads(&ring.members, ring.owners.len(), ring.members.len().min(3));
    loads
        .into_iter()
        .map(|load| load as f64 / COPY as f64)
        .collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
