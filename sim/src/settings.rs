//! The options of one client request.

use std::time::Duration;

use ringkv::internal::QuorumSetting;
use ringkv::{Options, Quorum, RegionalQuorum, Ttl};

/// The quorums, deadline and so on with which a request is sent.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub r: Quorum,
    pub w: Quorum,
    /// Whether fallbacks may count toward the quorums.
    pub sloppy: bool,
    pub timeout: Duration,
    /// Bytes in a value.
    pub size: usize,
    pub ttl: Option<Ttl>,
    pub resend: Resend,
    /// In place of `r`.
    pub regional_r: Option<RegionalQuorum>,
    /// In place of `w`.
    pub regional_w: Option<RegionalQuorum>,
}

/// The settings that a request's entry in a history has. Programs build it field by field, so it cannot grow.
#[derive(Clone, Copy, Debug)]
pub struct OpSettings {
    pub r: Quorum,
    pub w: Quorum,
    /// Whether fallbacks may count toward the quorums.
    pub sloppy: bool,
    pub timeout: Duration,
    /// Bytes in a value.
    pub size: usize,
    pub ttl: Option<Ttl>,
}

/// How a client repeats a write whose answer it lacks, where the write allows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    Never,
    WithTicket,
    WithKey,
}

impl Settings {
    pub(crate) fn read_quorum(self) -> QuorumSetting {
        self.regional_r
            .map_or(self.r.into(), QuorumSetting::Regional)
    }

    pub(crate) fn write_quorum(self) -> QuorumSetting {
        self.regional_w
            .map_or(self.w.into(), QuorumSetting::Regional)
    }

    pub(crate) fn read_options(self) -> Options {
        let mut options = Options::default();
        options.r = Some(self.r);
        options.regional_r = self.regional_r;
        options.sloppy = Some(self.sloppy);
        options.timeout = Some(self.timeout);
        options.ttl = self.ttl;
        options
    }

    pub(crate) fn write_options(self) -> Options {
        let mut options = self.read_options();
        options.w = Some(self.w);
        options.regional_w = self.regional_w;
        options
    }
}

impl From<Settings> for OpSettings {
    fn from(all: Settings) -> Self {
        Self {
            r: all.r,
            w: all.w,
            sloppy: all.sloppy,
            timeout: all.timeout,
            size: all.size,
            ttl: all.ttl,
        }
    }
}

impl Default for OpSettings {
    fn default() -> Self {
        Settings::default().into()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            r: Quorum::Majority,
            w: Quorum::Majority,
            sloppy: false,
            timeout: Duration::from_secs(5),
            size: 0,
            ttl: None,
            resend: Resend::Never,
            regional_r: None,
            regional_w: None,
        }
    }
}
