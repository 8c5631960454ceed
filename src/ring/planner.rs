//! Chooses the owners for a new set of seats.

use super::{Ring, Seat};

/// The owner of each partition, as an index into `seats`.
pub(super) fn plan(from: &Ring, seats: &[Seat], _n: usize) -> Vec<usize> {
    let index = |p| seats.binary_search_by_key(&from.homes(p, 1)[0], |seat| seat.node).ok();
    let mut owners: Vec<Option<usize>> = from.each_partition().map(index).collect();
    let claim = |counts: &[u64], i: usize| (counts[i] << 20) / u64::from(seats[i].weight);
    let mut quota = vec![0; seats.len()];
    for _ in &owners {
        let next = (0..seats.len()).min_by_key(|&i| claim(&quota, i)).unwrap_or(0);
        quota[next] += 1;
    }
    let mut order: Vec<usize> = (0..owners.len()).collect();
    order.sort_by_key(|&p| xxhash_rust::xxh3::xxh3_64_with_seed(&(p as u64).to_le_bytes(), seats.len() as u64));
    for &p in &order {
        owners[p] = owners[p].filter(|&owner| quota[owner] > 0).inspect(|&owner| quota[owner] -= 1);
    }
    let mut takers = (0..seats.len()).flat_map(|i| std::iter::repeat_n(i, quota[i] as usize));
    for &p in &order {
        owners[p] = owners[p].or_else(|| takers.next());
    }
    owners.into_iter().flatten().collect()
}
