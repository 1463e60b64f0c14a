//! The instances that a provider chooses from, arranged so that each way of choosing takes a few steps however many there are.

use std::sync::{Arc, OnceLock};

use crate::ServiceInstance;
use crate::slots::Slots;

type Instance = Arc<ServiceInstance>;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) instances: Arc<[Instance]>,
    /// For each instance, the sum of the weights up to its own.
    ends: Vec<u64>,
    /// How far one turn moves along those sums.
    stride: u64,
    /// Made when a key is first asked for.
    slots: OnceLock<Slots>,
}

impl Pool {
    /// No weight may be 0.
    pub(crate) fn new(weighted: Vec<(Instance, u32)>) -> Self {
        let mut total = 0;
        let add = |(_, weight): &(Instance, u32)| {
            total += u64::from(*weight);
            total
        };
        let ends = Vec::from_iter(weighted.iter().map(add));
        // One that shares no factor with the total visits each point once in a round. Near the golden section of it,
        // an instance's turns are spread over the round.
        let golden = (total as f64 * 0.618) as u64;
        let stride = (golden..total).find(|stride| gcd(*stride, total) == 1).unwrap_or(1);
        let instances = weighted.into_iter().map(|(instance, _)| instance).collect();
        Self { instances, ends, stride, slots: OnceLock::new() }
    }

    pub(crate) fn in_turn(&self, turn: u64) -> Option<&Instance> {
        let total = *self.ends.last()?;
        let stride = if self.is_even() { 1 } else { self.stride };
        self.at(match (turn % total).checked_mul(stride) {
            Some(point) => point % total,
            None => (u128::from(turn) * u128::from(stride) % u128::from(total)) as u64,
        })
    }

    /// It is seeded by the turn, so that there is no generator to lock. The odd factor spreads consecutive turns over all seeds.
    pub(crate) fn at_random(&self, turn: u64) -> Option<&Instance> {
        let mut random = fastrand::Rng::with_seed(turn.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.at(random.u64(..*self.ends.last()?))
    }

    pub(crate) fn by_key(&self, key: &str) -> Option<&Instance> {
        if self.instances.len() <= 1 {
            return self.instances.first();
        }
        let slots = self.slots.get_or_init(|| {
            let starts = std::iter::once(&0).chain(&self.ends);
            let weights = self.ends.iter().zip(starts).map(|(end, start)| (end - start) as u32);
            Slots::new(self.instances.iter().map(|it| it.id.as_str()).zip(weights))
        });
        self.instances.get(slots.owner(key))
    }

    fn is_even(&self) -> bool {
        self.ends.last() == Some(&(self.ends.len() as u64))
    }

    fn at(&self, point: u64) -> Option<&Instance> {
        let index = if self.is_even() {
            point as usize
        } else {
            self.ends.partition_point(|end| *end <= point)
        };
        self.instances.get(index)
    }
}

fn gcd(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { gcd(other, one % other) }
}
