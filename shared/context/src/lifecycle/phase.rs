//! The phases of a claim, and the transitions between them.
//!
//! ```text
//! Running ── wind_down ──► WindingDown
//! Running, WindingDown ── park ───► Parked ── resume ──► Running
//! Running, WindingDown ── close ──► Closed ── reopen ──► WindingDown
//! ```

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// Attempts start as they become due.
    Running,
    /// No more attempts start, and the run is handed back once the running ones have ended.
    WindingDown,
    /// The claim has recorded its last event. The context and its guest are as a replay would leave them, so they can
    /// continue under the next claim.
    Parked,
    /// The claim has recorded its last event. The run has ended, or only a replay can continue it.
    Closed,
}

impl Phase {
    /// Returns whether the claim has recorded its last event.
    pub fn is_released(self) -> bool {
        matches!(self, Self::Parked | Self::Closed)
    }

    pub fn is_winding_down(self) -> bool {
        self == Self::WindingDown
    }

    pub fn is_resumable(self) -> bool {
        self == Self::Parked
    }

    pub fn wind_down(&mut self) {
        if *self == Self::Running {
            *self = Self::WindingDown;
        }
    }

    pub fn park(&mut self) {
        if !self.is_released() {
            *self = Self::Parked;
        }
    }

    pub fn close(&mut self) {
        if !self.is_released() {
            *self = Self::Closed;
        }
    }

    /// Starts the next claim.
    pub fn resume(&mut self) {
        debug_assert_eq!(*self, Self::Parked, "only a parked run can be resumed");
        *self = Self::Running;
    }

    /// Allows another event to be recorded. The caller has taken the run's end back out of the outbox, and records it
    /// again afterwards.
    pub fn reopen(&mut self) {
        debug_assert_eq!(*self, Self::Closed, "only a run that has ended can be reopened");
        *self = Self::WindingDown;
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{self, *};

    #[test]
    fn a_released_claim_stays_as_it_was_released() {
        let transitions: [fn(&mut Phase); 3] = [Phase::wind_down, Phase::park, Phase::close];
        for (before, expected) in [
            (Running, [WindingDown, Parked, Closed]),
            (WindingDown, [WindingDown, Parked, Closed]),
            (Parked, [Parked; 3]),
            (Closed, [Closed; 3]),
        ] {
            let after = transitions.map(|transition| {
                let mut phase = before;
                transition(&mut phase);
                phase
            });
            assert_eq!(after, expected, "from {before:?}");
        }
    }
}
