//! The time and memory of one run.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

pub const MAX_TIME: Duration = Duration::from_secs(1);
/// For the interpreter. The buffers of the library functions may take as much again.
pub const MAX_MEMORY: usize = 32 << 20;
/// So many small steps take far longer than a look at the clock.
const STEPS_PER_CHECK: usize = 1024;

pub struct Limits {
    deadline: Instant,
    has_timed_out: Cell<bool>,
    /// Since the last look at the clock.
    steps: Cell<usize>,
    /// The bytes of every [`Room`]. There can be several, since `gsub` calls back into the script.
    reserved: Cell<usize>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Exceeded {
    #[error("the script ran for over {MAX_TIME:?}, and changed nothing")]
    Time,
    #[error("not enough memory")]
    Memory,
}

/// The bytes of a string that a library function is building.
pub struct Buffer<'a> {
    bytes: Vec<u8>,
    room: Room<'a>,
}

/// Memory outside the interpreter, which counts against the limit until this is dropped.
pub struct Room<'a> {
    bytes: usize,
    limits: &'a Limits,
}

impl Limits {
    /// The time starts now.
    pub fn new() -> Self {
        Self {
            deadline: Instant::now() + MAX_TIME,
            has_timed_out: false.into(),
            steps: 0.into(),
            reserved: 0.into(),
        }
    }

    pub fn check_time(&self) -> Result<(), Exceeded> {
        if Instant::now() < self.deadline {
            return Ok(());
        }
        self.has_timed_out.set(true);
        Err(Exceeded::Time)
    }

    /// Whether a check has failed, even if the script has caught that error.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.get()
    }

    /// Every loop of a library function calls this, since no hook of the interpreter runs there.
    pub fn spend(&self, steps: usize) -> Result<(), Exceeded> {
        self.steps.update(|earlier| earlier + steps);
        if self.steps.get() < STEPS_PER_CHECK {
            return Ok(());
        }
        self.steps.set(0);
        self.check_time()
    }

    pub fn buffer(&self) -> Buffer<'_> {
        Buffer {
            bytes: Vec::new(),
            room: Room {
                bytes: 0,
                limits: self,
            },
        }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Room<'_>, Exceeded> {
        let mut room = Room {
            bytes: 0,
            limits: self,
        };
        room.grow(bytes)?;
        Ok(room)
    }
}

impl Buffer<'_> {
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Exceeded> {
        self.room.grow(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        self.room.limits.spend(1)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Room<'_> {
    fn grow(&mut self, bytes: usize) -> Result<(), Exceeded> {
        let reserved = self.limits.reserved.get() + bytes;
        if reserved > MAX_MEMORY {
            return Err(Exceeded::Memory);
        }
        self.limits.reserved.set(reserved);
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.limits.reserved.update(|all| all - self.bytes);
    }
}
