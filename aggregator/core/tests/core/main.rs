//! The rules that the model and the simulator do not reach, or reach only by chance.

mod bench;
mod classes;
mod clearing;
mod delays;
mod deleted_pods;
mod detachment;
mod discrepancies;
mod fuzz;
mod handover;
mod homecoming;
mod modes;
mod power;
mod readiness;
mod storage;
mod tenure;
mod timeline;
mod verdict;
mod volumes;
mod witnesses;
