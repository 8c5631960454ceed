//! `math.random` and `math.randomseed`, with a generator for each run.
//!
//! Lua's own use the C library's, which all threads share. This one gives the same numbers as that of
//! glibc, so a script that sets a seed draws what it would in plain Lua on Linux.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use mlua::Table;

use super::native::{Call, Natives, Raised, Returned};

/// Each number is the sum of those so many places before it.
const LONG_LAG: usize = 31;
const SHORT_LAG: usize = 3;
const MAX_DRAW: i64 = i32::MAX as i64;

/// The latest [`LONG_LAG`] numbers.
struct Generator(VecDeque<u32>);

/// `seed` is asked only if the script draws without having set one.
pub fn install(natives: &Natives, seed: impl Fn() -> u64 + 'static) -> mlua::Result<()> {
    let math: Table = natives.lua.globals().raw_get("math")?;
    let generator = Rc::new(RefCell::new(None));

    let to_seed = generator.clone();
    natives.add(&math, "randomseed", move |call| {
        to_seed.replace(Some(Generator::new(call.integer(1)? as i32)));
        Ok(())
    })?;
    natives.add(&math, "random", move |call| {
        let mut generator = generator.borrow_mut();
        let generator = generator.get_or_insert_with(|| Generator::new(seed() as i32));
        scale(call, (generator.draw() % MAX_DRAW) as f64 / MAX_DRAW as f64)
    })
}

/// Turns a fraction into a number of the range that the arguments give.
fn scale(call: &Call, fraction: f64) -> Returned<f64> {
    let (low, high) = match call.argument_count {
        0 => return Ok(fraction),
        1 => (1, call.integer(1)?),
        2 => (call.integer(1)?, call.integer(2)?),
        _ => return Err(Raised::new("wrong number of arguments")),
    };
    if low > high {
        return Err(call.bad_argument(call.argument_count, "interval is empty"));
    }
    Ok((fraction * (high as f64 - low as f64 + 1.0)).floor() + low as f64)
}

impl Generator {
    fn new(seed: i32) -> Self {
        let first = i64::from(if seed == 0 { 1 } else { seed });
        let next = |number: &i64| Some((16_807 * number).rem_euclid(MAX_DRAW));
        let numbers = std::iter::successors(Some(first), next).take(LONG_LAG);

        let mut generator = Self(numbers.map(|number| number as u32).collect());
        generator.0.rotate_left(SHORT_LAG);
        for _ in 0..10 * LONG_LAG {
            generator.draw();
        }
        generator
    }

    fn draw(&mut self) -> i64 {
        let sum = self.0[0].wrapping_add(self.0[LONG_LAG - SHORT_LAG]);
        self.0.pop_front();
        self.0.push_back(sum);
        (sum >> 1).into()
    }
}
