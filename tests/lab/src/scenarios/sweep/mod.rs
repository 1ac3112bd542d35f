//! The sweep. Each scenario shares its lab between checks that are named as sentences too.

mod cases;
mod in_use;
mod kit;
mod nodes;
mod once;
mod service;

use self::cases::each_ready_file_sweeps_its_case_with_only_the_rights_that_the_chart_derives;
use self::in_use::the_sweep_deletes_nothing_in_use_or_kept;
use self::nodes::{a_busy_sweep_delays_no_verdict, the_sweep_reaches_no_pod_on_a_silent_or_held_node};
use self::once::a_single_sweep_needs_only_a_kubeconfig;
use self::service::{
    the_chart_grants_the_sweep_only_what_its_rules_need, the_sweep_is_prompt_careful_and_otherwise_idle,
};
use super::scenarios;

scenarios![
    each_ready_file_sweeps_its_case_with_only_the_rights_that_the_chart_derives,
    the_sweep_is_prompt_careful_and_otherwise_idle,
    the_sweep_reaches_no_pod_on_a_silent_or_held_node,
    the_sweep_deletes_nothing_in_use_or_kept,
    a_busy_sweep_delays_no_verdict,
    a_single_sweep_needs_only_a_kubeconfig,
    the_chart_grants_the_sweep_only_what_its_rules_need,
];
