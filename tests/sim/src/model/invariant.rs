//! What must be true in every state.

use stateright::Property;

use super::{
    Fault, Workload,
    state::{Stage, State},
};

/// The lease expires before this tick, and the freeze delay ends after it.
const LAST_TICK_IN_FREEZE_DELAY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    SingleWriter,
    DeletedPodStaysFrozen,
    ReleaseDelayRespected,
    FreezeDelayRespected,
}

impl Invariant {
    pub const ALL: [Self; 4] =
        [Self::SingleWriter, Self::DeletedPodStaysFrozen, Self::ReleaseDelayRespected, Self::FreezeDelayRespected];

    pub(super) fn get_name(self) -> &'static str {
        match self {
            Self::SingleWriter => "a released pod never runs",
            Self::DeletedPodStaysFrozen => "only an order in flight thaws a pod that was deleted while frozen",
            Self::ReleaseDelayRespected => "a node-bound pod is not released within its delay of a heartbeat",
            Self::FreezeDelayRespected => "a pod is not frozen within its freeze delay",
        }
    }

    pub(super) fn build_property(self) -> Property<Stage> {
        let condition: fn(&Stage, &State) -> bool = match self {
            Self::SingleWriter => |_, state| !(state.pod.deleted && state.pod.running),
            Self::DeletedPodStaysFrozen => {
                |_, state| state.pod.external_deletion.is_none_or(|deletion| deletion.has_raced || !state.pod.running)
            }
            Self::ReleaseDelayRespected => |_, state| !state.pod.was_released_early,
            Self::FreezeDelayRespected => |stage, state| state.pod.running || !is_in_freeze_delay(stage, state),
        };
        Property::always(self.get_name(), condition)
    }
}

fn is_in_freeze_delay(stage: &Stage, state: &State) -> bool {
    let cancels_delay = |fault: &Fault| matches!(fault, Fault::DelayChange | Fault::SupervisorTermination);
    stage.check.workload == Workload::Bare
        && state.tick <= LAST_TICK_IN_FREEZE_DELAY
        && !stage.check.faults.iter().any(cancels_delay)
}
