mod bed;
mod encodings;
mod languages;
mod leaks;
mod scan;
mod stacks;
