mod bed;
mod encodings;
mod folder;
mod languages;
mod leaks;
mod scan;
mod stacks;
mod verdict;
