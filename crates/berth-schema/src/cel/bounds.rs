//! Stops a value from growing without end. The library counts steps, and one step can multiply a text's length.

use cel::common::ast::{CallExpr, EntryExpr, Expr, operators};
use cel::{Context, ExecutionError, IdedExpr, ResolveResult, Value};

pub(super) const MAX_VALUE_BYTES: usize = 4 << 20;
/// No expression can spell this name.
pub(super) const GUARD: &str = "@bounded";
const GROWING: [&str; 5] = [operators::ADD, "encode", "format", "join", "replace"];

pub(super) fn add_guard(context: &mut Context<'_, '_>) {
    _ = context.add_function(GUARD, |value: Value| -> ResolveResult {
        room_after(&value, MAX_VALUE_BYTES).map(|_| value).ok_or_else(|| ExecutionError::function_error(GUARD, ""))
    });
}

fn room_after(value: &Value, room: usize) -> Option<usize> {
    let room = room.checked_sub(1)?;
    match value {
        Value::String(text) => room.checked_sub(text.len()),
        Value::Bytes(bytes) => room.checked_sub(bytes.len()),
        Value::List(items) => items.iter().try_fold(room, |room, item| room_after(item, room)),
        Value::Map(map) => map.map.values().try_fold(room, |room, item| room_after(item, room)),
        _ => Some(room),
    }
}

/// Passes the result of each operation that can grow through the guard.
pub(super) fn guard(node: &mut IdedExpr) {
    let grows = match &mut node.expr {
        // A loop's own step is left in the form that the library runs in place.
        Expr::Call(call) if matches!(call.args.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if name.starts_with('@')) =>
        {
            for argument in &mut call.args {
                match &mut argument.expr {
                    Expr::List(list) => list.elements.iter_mut().for_each(guard),
                    _ => guard(argument),
                }
            }
            false
        }
        Expr::Call(call) => {
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(guard);
            GROWING.contains(&call.func_name.as_str())
        }
        Expr::List(list) => {
            list.elements.iter_mut().for_each(guard);
            list.elements.len() > 1
        }
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    guard(&mut entry.value);
                }
            }
            map.entries.len() > 1
        }
        Expr::Comprehension(own) => {
            [&mut own.iter_range, &mut own.accu_init, &mut own.loop_step, &mut own.result].into_iter().for_each(guard);
            true
        }
        Expr::Select(select) => return guard(&mut select.operand),
        _ => false,
    };
    if grows {
        node.expr = Expr::Call(CallExpr { func_name: GUARD.into(), target: None, args: vec![std::mem::take(node)] });
    }
}
