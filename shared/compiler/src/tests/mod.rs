mod compile;
mod project;
