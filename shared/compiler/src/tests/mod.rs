mod compile;
mod packages;
mod project;
