mod bed;
mod languages;
mod leaks;
