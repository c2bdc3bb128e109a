//! Counts the primes below its argument.

fn is_prime(number: u64) -> bool {
    (2..=number.isqrt()).all(|divisor| number % divisor != 0)
}

fn main() {
    let limit = std::env::args().nth(1).and_then(|limit| limit.parse().ok()).expect("usage: primes LIMIT");
    println!("{}", (2..limit).filter(|&number| is_prime(number)).count());
}
