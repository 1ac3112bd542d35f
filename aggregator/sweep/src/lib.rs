//! What the sweep removes, and when, as pure functions of rules, objects and time.
//!
//! [`Rules`] and the kinds that a cluster serves make a [`Plan`] of what to watch. The [`Agenda`] reads each object
//! once, keeps only what decides its fate, and says what is due. That is a reason to look, not yet to delete: the
//! caller reads a [`Survey`], the [`Cascades`] and a [`Task`]'s lookups live, and asks the [`Pace`] for a turn.

mod agenda;
mod brake;
mod cascade;
mod case;
mod claim;
mod kind;
mod object;
mod pace;
mod plan;
mod pod;
mod reading;
mod rules;
mod search;
mod shelf;
mod survey;
mod ties;
mod workload;

pub use agenda::{Agenda, Notice, Outlook, Task};
pub use brake::Braked;
pub use cascade::{Cascades, ListOutcome, OwnershipGraph};
pub use kind::Kind;
use kind::KindName;
pub use object::{Key, Owner, Subject, identity, is_kept};
pub use pace::{Allowance, Pace, Wait};
pub use plan::{Plan, Source, TooManyWatches};
pub use pod::{PodFacts, status_column};
pub use reading::BY_ANNOTATION;
pub use rules::{LARGEST_FILE, Query, Rules, RulesError};
pub use search::DependentSearch;
pub use survey::{Hindrance, Lineage, Survey, Trouble, is_silent};
pub use ties::{Lookup, Topic};
