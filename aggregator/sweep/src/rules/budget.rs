//! A bound on what one query may make of one object, and so on its time and memory.
//!
//! The interpreter has no limits and passes no state to functions, so the account is the thread's.

use std::cell::Cell;

use jmespath::{
    Context, ErrorReason, JmespathError, Rcvar, Runtime, SearchResult, Variable,
    ast::Ast,
    functions::{Function, JoinFn},
};

/// Ten times the largest object that Kubernetes stores.
const MOST_BYTES: usize = 16 << 20;
/// What each value counts for, beside its text.
const BYTES_PER_VALUE: usize = 16;
/// No expression can spell these names.
const MAKING: &str = "#make";
const READING: &str = "#read";

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub fn refill() {
    LEFT.set(MOST_BYTES);
}

pub fn register(runtime: &mut Runtime) {
    let meter = |pay: fn(&Variable) -> Option<()>| {
        move |value: &[Rcvar], at: &mut Context<'_>| pay(&value[0]).map(|()| value[0].clone()).ok_or_else(|| spent(at))
    };
    runtime.register_function(MAKING, Box::new(meter(charge)));
    runtime.register_function(READING, Box::new(meter(|_| spend(BYTES_PER_VALUE))));
    runtime.register_function("join", Box::new(join));
}

/// Has `node` pay for all that it makes, or a little for a read.
pub fn meter(node: &mut Ast) {
    let name = match node {
        Ast::Field { .. } | Ast::Identity { .. } | Ast::Index { .. } => READING,
        // These give a truth, or what one of their parts has paid for.
        Ast::Subexpr { .. } | Ast::Condition { .. } | Ast::Comparison { .. } => return,
        Ast::And { .. } | Ast::Or { .. } | Ast::Not { .. } => return,
        _ => MAKING,
    };
    let metered = std::mem::replace(node, Ast::Identity { offset: 0 });
    *node = Ast::Function { offset: 0, name: name.into(), args: vec![metered] };
}

/// It repeats its separator, so one call could make far too much: it pays beforehand.
fn join(arguments: &[Rcvar], at: &mut Context<'_>) -> SearchResult {
    if let [separator, parts] = arguments
        && let Some((separator, parts)) = separator.as_string().zip(parts.as_array())
    {
        spend(separator.len().saturating_mul(parts.len())).ok_or_else(|| spent(at))?;
    }
    JoinFn::new().evaluate(arguments, at)
}

/// A value that is shared is charged for each time, as whatever reads it will walk it each time.
fn charge(value: &Variable) -> Option<()> {
    spend(BYTES_PER_VALUE)?;
    match value {
        Variable::String(text) => spend(text.len()),
        Variable::Array(items) => items.iter().try_for_each(|item| charge(item)),
        Variable::Object(fields) => fields.iter().try_for_each(|(key, field)| spend(key.len()).and(charge(field))),
        _ => Some(()),
    }
}

fn spend(bytes: usize) -> Option<()> {
    LEFT.get().checked_sub(bytes).map(|left| LEFT.set(left))
}

fn spent(at: &Context<'_>) -> JmespathError {
    JmespathError::from_ctx(at, ErrorReason::Parse("the query makes too much".into()))
}
