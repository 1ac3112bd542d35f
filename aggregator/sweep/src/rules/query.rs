//! JMESPath as kube-janitor reads it.
//!
//! Its Python library departs from the specification, which the Rust one follows: it orders strings, and takes
//! `` `Ready` `` for a string. kube-janitor then counts a result of zero as no match.

use std::{cmp::Ordering, str::FromStr, sync::LazyLock};

use jmespath::{
    Context, ErrorReason, JmespathError, Rcvar, Runtime, SearchResult, Variable,
    ast::{Ast, Comparator},
};
use serde_json::{Value, json};

use super::budget;

/// The parser and the interpreter recurse at most a few times for each.
const MOST_OPERATORS: usize = 200;
/// The functions that take an expression.
const APPLIERS: [&str; 4] = ["map", "sort_by", "min_by", "max_by"];
const CONTEXT: &str = "_context";
const CONTEXT_KEYS: [&str; 2] = ["pvc_is_not_mounted", "pvc_is_not_referenced"];

type Test = fn(Ordering) -> bool;
/// No expression can spell these names.
const ORDERINGS: [(Comparator, &str, Test); 4] = [
    (Comparator::LessThan, "<", Ordering::is_lt),
    (Comparator::LessThanEqual, "<=", Ordering::is_le),
    (Comparator::GreaterThan, ">", Ordering::is_gt),
    (Comparator::GreaterThanEqual, ">=", Ordering::is_ge),
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = Runtime::new();
    runtime.register_builtin_functions();
    budget::register(&mut runtime);
    for (_, name, holds) in ORDERINGS {
        runtime.register_function(name, Box::new(move |sides: &[Rcvar], at: &mut Context<'_>| order(sides, holds, at)));
    }
    runtime
});

pub struct Query {
    text: String,
    tree: Ast,
}

/// An object in the form that queries read.
pub(crate) struct Document(Rcvar);

impl Document {
    /// `claim` says whether a PersistentVolumeClaim is unmounted, and whether it is unreferenced.
    pub fn new(object: &Value, claim: Option<[bool; 2]>) -> Option<Self> {
        let Variable::Object(mut fields) = Variable::try_from(object).ok()? else { return None };
        let context = CONTEXT_KEYS.iter().zip(claim.into_iter().flatten());
        let context = context.map(|(key, value)| (key.to_string(), Rcvar::new(Variable::Bool(value))));
        fields.insert(CONTEXT.into(), Rcvar::new(Variable::Object(context.collect())));
        Some(Self(Rcvar::new(Variable::Object(fields))))
    }
}

impl Query {
    /// `None` if it fails on this object. The error is dropped, since it could quote a Secret.
    pub fn matches(&self, object: &Value) -> Option<bool> {
        self.holds_for(&Document::new(object, None)?)
    }

    pub(crate) fn holds_for(&self, document: &Document) -> Option<bool> {
        budget::refill();
        let result = jmespath::interpret(&document.0, &self.tree, &mut Context::new(&self.text, &RUNTIME)).ok()?;
        Some(result.is_truthy() && result.as_number() != Some(0.0))
    }

    pub(crate) fn reads_context(&self) -> bool {
        self.text.contains(CONTEXT)
    }
}

impl FromStr for Query {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut tree = jmespath::parse(&modernise(text)?).map_err(|error| format!("bad jmespath: {}", error.reason))?;
        adapt(&mut tree)?;
        Ok(Self { text: text.into(), tree })
    }
}

/// Quotes each literal that is not JSON, and counts the operators on the way.
fn modernise(text: &str) -> Result<String, String> {
    let (mut modern, mut operators, mut characters) = (String::new(), 0, text.chars());
    while let Some(c) = characters.next() {
        modern.push(c);
        operators += usize::from("([{!&|.*<>=".contains(c));
        if !"`'\"".contains(c) {
            continue;
        }
        let (rest, mut is_escaped) = (characters.as_str(), false);
        let end = rest.find(|next| {
            let closes = next == c && !is_escaped;
            is_escaped = next == '\\' && !is_escaped;
            closes
        });
        let (quoted, rest) = rest.split_at(end.ok_or_else(|| format!("bad jmespath: a {c} is never closed"))?);
        if c == '`' && serde_json::from_str::<Value>(&quoted.replace("\\`", "`")).is_err() {
            modern.extend(["\"", quoted.trim_start(), "\""]);
        } else {
            modern.push_str(quoted);
        }
        modern.push(c);
        characters = rest[1..].chars();
    }
    if operators > MOST_OPERATORS {
        return Err(format!("the jmespath has more than {MOST_OPERATORS} operators"));
    }
    Ok(modern)
}

/// Turns each ordering into a call, meters each part, and refuses what could only fail or mislead.
fn adapt(node: &mut Ast) -> Result<(), String> {
    if let Ast::Comparison { offset, comparator, lhs, rhs } = node
        && let Some((_, name, _)) = ORDERINGS.iter().find(|ordering| ordering.0 == *comparator)
    {
        *node = Ast::Function { offset: *offset, name: (*name).into(), args: vec![(**lhs).clone(), (**rhs).clone()] };
    }
    children(node)?.into_iter().try_for_each(adapt)?;
    budget::meter(node);
    Ok(())
}

/// Fails if the node itself is refused.
fn children(node: &mut Ast) -> Result<Vec<&mut Ast>, String> {
    Ok(match node {
        Ast::Slice { step, .. } if *step == 0 || step.unsigned_abs() > 1 << 20 => {
            return Err(format!("bad jmespath: a slice has a step of {step}"));
        }
        Ast::Function { name, .. } if RUNTIME.get_function(name).is_none() => {
            return Err(format!("bad jmespath: there is no function `{name}`"));
        }
        // As a value, an expression could be applied to itself for ever.
        Ast::Expref { .. } => {
            return Err(format!("bad jmespath: `&` is only for an argument of {}", APPLIERS.join(", ")));
        }
        Ast::Function { name, args, .. } => match APPLIERS.contains(&name.as_str()) {
            true => args.iter_mut().map(without_ampersand).collect(),
            false => args.iter_mut().collect(),
        },
        Ast::Literal { .. } | Ast::Field { .. } | Ast::Identity { .. } | Ast::Index { .. } | Ast::Slice { .. } => {
            vec![]
        }
        Ast::Not { node, .. } | Ast::Flatten { node, .. } | Ast::ObjectValues { node, .. } => vec![node],
        Ast::And { lhs, rhs, .. } | Ast::Or { lhs, rhs, .. } | Ast::Comparison { lhs, rhs, .. } => vec![lhs, rhs],
        Ast::Condition { predicate, then, .. } => vec![predicate, then],
        Ast::Subexpr { lhs, rhs, .. } | Ast::Projection { lhs, rhs, .. } => {
            check_context(lhs, rhs)?;
            vec![lhs, rhs]
        }
        Ast::MultiList { elements, .. } => elements.iter_mut().collect(),
        Ast::MultiHash { elements, .. } => elements.iter_mut().map(|pair| &mut pair.value).collect(),
    })
}

fn without_ampersand(argument: &mut Ast) -> &mut Ast {
    match argument {
        Ast::Expref { ast, .. } => ast,
        value => value,
    }
}

/// kube-janitor lets a Python hook add keys. Here such a key would be null, and its negation would match everything.
fn check_context(parent: &Ast, child: &Ast) -> Result<(), String> {
    match (parent, child) {
        (Ast::Field { name: parent, .. }, Ast::Field { name, .. })
            if parent == CONTEXT && !CONTEXT_KEYS.contains(&name.as_str()) =>
        {
            Err(format!("`{CONTEXT}` has no key {name:?}, only {}", json!(CONTEXT_KEYS)))
        }
        _ => Ok(()),
    }
}

fn order(sides: &[Rcvar], holds: Test, at: &Context<'_>) -> SearchResult {
    let result = match (&*sides[0], &*sides[1]) {
        (left @ Variable::String(_), right @ Variable::String(_))
        | (left @ Variable::Number(_), right @ Variable::Number(_)) => Variable::Bool(holds(left.cmp(right))),
        (Variable::String(_), Variable::Number(_)) | (Variable::Number(_), Variable::String(_)) => {
            return Err(JmespathError::from_ctx(at, ErrorReason::Parse("a string is compared with a number".into())));
        }
        _ => Variable::Null,
    };
    Ok(Rcvar::new(result))
}
