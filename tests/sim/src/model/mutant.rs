//! Rules of the design, each broken from outside the cores by lying to them or by misusing their answers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutant {
    /// The lease is counted from the answer's arrival.
    LeaseFromAnswer,
    /// A late testimony is taken to be about the moment of asking.
    NoCommonInstant,
    /// The leader promises, and does not remember it.
    LeaderForgetsPromise,
    /// One witness's testimony stands in for an absent one's.
    MinorityAttests,
    /// Any promise ends a lapse.
    LapseNotSticky,
    /// The leader sends new terms without storing them.
    TermsNotStored,
    /// Armed terms are counted from their arrival.
    ThawNeverExpires,
    /// A new leader counts silence from before it led.
    NewLeaderCountsEarlier,
    /// A restarted witness attests to silence from before it started.
    WitnessCountsEarlier,
    FollowerPromises,
    /// A replica that led before the heartbeat arrived still promises.
    DeposedLeaderPromises,
    RestartRenewsLease,
    /// The witnesses are changed again before the agent has named the last change.
    ChangesPileUp,
    /// A lapse needs only the new witnesses.
    FormerWitnessesForgotten,
    /// The agent disarms as soon as it is told to stop.
    GoodbyeUnanswered,
    /// A living node whose agent is silent stays armed.
    SilentAgentStaysArmed,
    NoCompareAndSwap,
    /// The record is read after the evidence is gathered.
    RecordReadLate,
    /// The leader disregards what it hears during an inquest.
    DeafDuringInquest,
    NewBootIgnored,
    NoGracefulDelete,
    NoSecondLeaseRead,
    /// A witness attests without knowing that the node has given up its predecessor's standing promise.
    NoAddressee,
    /// Testimony does not say which pods the agent spares.
    NoCoverage,
    /// Any annotation disarms, however old.
    AnnotationWithoutEpoch,
    AnnotationWithoutCondemned,
    /// The supervisor does nothing when the agent exits.
    NoTakeover,
    /// The supervisor does nothing when a keepalive is overdue.
    KeepalivesIgnored,
    /// The supervisor starts with a new guard.
    StateFileIgnored,
    /// The last process exits without freezing the pods.
    NoForfeit,
    /// It leaves the pods that have a freeze delay running.
    ForfeitKeepsFreezeDelays,
    /// The leader takes a node-bound pod for one that can move.
    NoReleaseDelay,
    /// The roster has no freeze delays.
    NoFreezeDelay,
    /// The fence does not act when a freeze delay ends.
    FreezeDelayNeverEnds,
    /// Testimony keeps the first freeze delay after the agent has adopted a longer one.
    LongerDelayNotAnnounced,
    /// The leader thaws a node without comparing its report with the live pods.
    DeletedPodsIgnored,
    /// The leader sends a fenced node terms of any age.
    ExpiredOrdersSent,
}
