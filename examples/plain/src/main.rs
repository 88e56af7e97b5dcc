//! A typed service that keeps its own error enum under a stack. Run it with `cargo run -p plain`.

use std::time::Duration;

use seawall::{ConfigError, Rejectable, Rejection, prelude::*};
use tokio::time::sleep;
use tower::service_fn;

#[derive(Debug)]
struct GetPrice {
    product: &'static str,
}

#[derive(Debug, thiserror::Error)]
enum PriceError {
    #[error("the database is down")]
    Database,
    #[error("refused: {0}")]
    Rejected(Rejection),
}

// With this, every layer refuses in the service's own error type.
impl Rejectable for PriceError {
    fn from_rejection(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }

    fn rejection(&self) -> Option<&Rejection> {
        match self {
            Self::Rejected(rejection) => Some(rejection),
            Self::Database => None,
        }
    }
}

/// The price in cents. `None` is an answer: the breaker does not count it, and the cache keeps it
/// for a short while.
async fn look_up(request: GetPrice) -> Result<Option<u32>, PriceError> {
    println!("  the database is asked for {}", request.product);
    sleep(Duration::from_millis(20)).await;
    match request.product {
        "tea" => Ok(Some(350)),
        "coffee" => Err(PriceError::Database),
        "cocoa" => std::future::pending().await,
        _ => Ok(None),
    }
}

#[tokio::main]
async fn main() -> Result<(), ConfigError> {
    let prices = Cache::builder().default_ttl(Duration::from_secs(30)).build()?;
    let stack = Stack::builder()
        .cache(prices.by_key(|request: &GetPrice| request.product))
        .breaker(Breaker::builder().consecutive_failures(2))
        .timeout(Duration::from_millis(200))
        .build()?;
    let service = stack.layer(service_fn(look_up));

    let ask = async |product| match service.clone().oneshot(GetPrice { product }).await {
        Ok(Some(cents)) => println!("  {product}: {cents} cents"),
        Ok(None) => println!("  {product}: not sold here"),
        Err(PriceError::Rejected(Rejection::CircuitOpen { retry_after })) => {
            println!("  {product}: circuit open, try again in {retry_after:.0?}");
        }
        Err(error) => println!("  {product}: {error}"),
    };

    println!("Calls that overlap share one load, and later ones are hits:");
    tokio::join!(ask("tea"), ask("tea"));
    ask("tea").await;

    println!("\"Not found\" is cached too:");
    ask("gravel").await;
    ask("gravel").await;

    println!("An error and a timeout open the circuit:");
    ask("coffee").await;
    ask("cocoa").await;
    ask("coffee").await;

    println!("The cache still answers:");
    ask("tea").await;

    println!("Hit rate: {:.0}%", prices.stats().hit_rate() * 100.0);
    Ok(())
}
