//! The layers on tonic servers and channels, over real sockets.

mod cache;
mod deadlines;
mod fallback;
mod guards;
mod rejections;
mod retry;
