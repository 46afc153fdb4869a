mod bed;
mod encodings;
mod languages;
mod leaks;
mod module_leaks;
pub(crate) mod module_runs;
mod scan;
mod stacks;
