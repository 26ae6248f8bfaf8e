//! A nest that sees only booleans and short integers keeps them in lanes of their own width, and so does two or
//! four times as much with each instruction.

use xlift_hlo::{Binary, DType, Scalar, Unary};

use super::{Body, Expr, ExprId, Exprs, Schedule, tile};

/// The bytes of a lane, 1 or 2, if that holds everything that varies along a loop of the body itself.
pub(super) fn lane_bytes(body: &Body, var: ExprId) -> Option<usize> {
    let exprs = &body.exprs;
    let is_short = |id: ExprId| !exprs.dtype(id).is_float() && exprs.dtype(id).bytes() <= 2;
    let fits = |id: ExprId| match &exprs[id] {
        Expr::Load { address, .. } => {
            exprs
                .stride(address, var)
                .is_some_and(|stride| stride.abs() == 1 || Schedule::shuffles(stride, true))
                || tile::find(body, var).is_some_and(|(_, loads)| loads.contains(&id))
        }
        // Vectors divide by a variable as floats.
        Expr::Apply(Scalar::Binary(Binary::Div | Binary::Rem), operands) => {
            matches!(exprs[operands[1]], Expr::Const(_))
        }
        Expr::Apply(_, operands) => operands.iter().all(|&operand| is_short(operand)),
        Expr::Reduce(reduction) => {
            reduction.combiner.as_binary().is_some_and(|op| op.identity(exprs.dtype(id)).is_some())
        }
        _ => true,
    };
    let varying = || exprs.ids().filter(|&id| id != var && exprs.depends(id, var));
    let is_narrow = body
        .stores
        .iter()
        .all(|store| store.address.coefficient(var) == body.ways() as i64 && is_short(store.value))
        && varying().all(|id| is_short(id) && fits(id))
        && body.loops.contains(&var)
        && exprs.extent(var) >= Schedule::MIN_NARROW_LANES;
    let operands = |id| if let Expr::Apply(_, operands) = &exprs[id] { &operands[..] } else { &[] };
    let held = varying()
        .flat_map(|id| operands(id).iter().copied().chain([id]))
        .chain(body.stores.iter().map(|store| store.value));
    is_narrow.then(|| held.map(|id| exprs.dtype(id).bytes()).max())?
}

/// Whether there are narrow floats, and nothing is done to them but what [`as_bits`] can do to their bits.
pub(super) fn only_moves_floats(exprs: &Exprs) -> bool {
    let is_float = |id: ExprId| bits_type(exprs.dtype(id)) != exprs.dtype(id);
    let only_moves = |id: ExprId| match &exprs[id] {
        Expr::Apply(Scalar::Select, _) => true,
        Expr::Apply(Scalar::Bitcast(to), _) if to.bits() >= 8 => true,
        Expr::Apply(Scalar::Unary(Unary::Abs | Unary::Neg), _) if exprs.dtype(id).bits() == 16 => true,
        Expr::Apply(_, operands) => !is_float(id) && !operands.iter().any(|&operand| is_float(operand)),
        Expr::Reduce(reduction) => !reduction.starts.iter().any(|&start| is_float(start)),
        _ => true,
    };
    exprs.ids().any(is_float) && exprs.ids().all(only_moves)
}

/// Adds an expression, as one on unsigned integers if it is of a narrow float type.
pub(super) fn as_bits(exprs: &mut Exprs, expr: Expr, dtype: DType) -> ExprId {
    let bits = bits_type(dtype);
    match expr {
        Expr::Apply(Scalar::Unary(op), operands) if bits != dtype => {
            let (op, mask) = if op == Unary::Neg { (Binary::Xor, 0x8000) } else { (Binary::And, 0x7fff) };
            let mask = exprs.constant(bits, mask);
            exprs.apply(Scalar::Binary(op), &[operands[0], mask])
        }
        Expr::Apply(Scalar::Bitcast(_), operands) => exprs.apply(Scalar::Bitcast(bits), &operands),
        _ => exprs.add(expr, bits),
    }
}

fn bits_type(dtype: DType) -> DType {
    match dtype.bytes() {
        1 if dtype.is_float() => DType::U8,
        2 if dtype.is_float() => DType::U16,
        _ => dtype,
    }
}
