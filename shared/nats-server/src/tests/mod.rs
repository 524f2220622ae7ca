mod install;
mod server;
