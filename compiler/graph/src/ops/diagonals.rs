//! Diagonals and bands of matrices. Diagonal `k` holds the elements whose column less their row is `k`.

use xlift_hlo::{DType, Expr, Formula, Result, Value, bail, ensure};

use super::indexing::take;
use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("Diag", |c| {
        let x = c.arg(0)?;
        let size = c.ty(x).count();
        let matrix = Band::main([size; 2]).unpack(c, c.flat(x)?, c.scalar_like(x, 0))?;
        c.reshape(matrix, &c.dims(x).repeat(2))
    }),
    one("DiagPart", |c| {
        let x = c.arg(0)?;
        let dims = c.dims(x);
        let (half, other) = dims.split_at(dims.len() / 2);
        ensure!(half == other, "the two halves of the shape of {} must be equal", c.ty(x));
        c.reshape(main_diagonal(c, c.reshape(x, &[half.iter().product(); 2])?)?, half)
    }),
    one("MatrixDiag MatrixDiagV2 MatrixDiagV3", build),
    one("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", |c| {
        let x = c.arg(0)?;
        Band::new(c, chosen(c, 1)?, sides(c, x)?)?.pack(c, x, padding(c, 2)?)
    }),
    one("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", |c| {
        let [x, packed] = c.args()?;
        Band::new(c, chosen(c, 2)?, sides(c, x)?)?.unpack(c, packed, x)
    }),
    one("MatrixBandPart", |c| {
        let [x, below, above] = c.args()?;
        let limits = [diagonal_numbers(c, x)?, c.convert(below, DType::I64)?, c.convert(above, DType::I64)?];
        let inside = c.formula(limits, |[k, below, above]| {
            (below.lt(0) | k.ge(-below)) & (above.lt(0) | k.le(above))
        })?;
        c.only_where(inside, x)
    }),
];

/// The diagonal that each element is on.
pub(super) fn diagonal_numbers(c: &Call<'_>, matrix: Value) -> Result<Value> {
    let (rows, dims) = (c.last(matrix, 2)?, c.dims(matrix));
    c.sub(c.positions(DType::I64, &dims, rows + 1)?, c.positions(DType::I64, &dims, rows)?)
}

pub(super) fn main_diagonal(c: &Call<'_>, matrix: Value) -> Result<Value> {
    Band::main(sides(c, matrix)?).pack(c, matrix, c.scalar_like(matrix, 0))
}

/// The numbers of rows and columns.
pub(super) fn sides(c: &Call<'_>, matrix: Value) -> Result<[usize; 2]> {
    let (rows, dims) = (c.last(matrix, 2)?, c.dims(matrix));
    Ok([dims[rows], dims[rows + 1]])
}

/// The lowest and the highest diagonal. The first version of each op lacks this input, and the padding.
fn chosen(c: &Call<'_>, input: usize) -> Result<[i64; 2]> {
    if c.inputs.len() <= input {
        return Ok([0, 0]);
    }
    match c.ints(input)?[..] {
        [k] => Ok([k, k]),
        [low, high] if low <= high => Ok([low, high]),
        ref k => bail!("{k:?} must be a diagonal, or a lower and a higher one"),
    }
}

fn padding(c: &Call<'_>, input: usize) -> Result<Value> {
    if c.inputs.len() > input { c.arg(input) } else { Ok(c.scalar_like(c.arg(0)?, 0)) }
}

/// Makes matrices of diagonals. A side that is not given is as short as it can be, and two such are equal.
fn build(c: &Call<'_>) -> Result<Value> {
    let (packed, [low, high]) = (c.arg(0)?, chosen(c, 1)?);
    let longest = c.dims(packed)[c.last(packed, 1)?];
    let least = [longest + (-high).max(0) as usize, longest + low.max(0) as usize];
    let given = if c.inputs.len() > 1 { [c.int(2)?, c.int(3)?] } else { [-1; 2] };
    let sides = match given.map(|side| usize::try_from(side).ok()) {
        [None, None] => [least[0].max(least[1]); 2],
        [rows, columns] => [rows.unwrap_or(least[0]), columns.unwrap_or(least[1])],
    };
    Band::new(c, [low, high], sides)?.unpack(c, packed, padding(c, 4)?)
}

/// Neighbouring diagonals of a matrix. Packed, they are rows as long as the longest, from the highest down.
struct Band {
    low: i64,
    high: i64,
    rows: usize,
    columns: usize,
    /// Whether a short diagonal is packed against the right end, above and below the main one.
    is_right: [bool; 2],
}

impl Band {
    fn main([rows, columns]: [usize; 2]) -> Self {
        Self { low: 0, high: 0, rows, columns, is_right: [false; 2] }
    }

    fn new(c: &Call<'_>, [low, high]: [i64; 2], [rows, columns]: [usize; 2]) -> Result<Self> {
        let exists = |k: i64| k == 0 || (1 - rows as i64..columns as i64).contains(&k);
        ensure!(exists(low) && exists(high), "a {rows}x{columns} matrix lacks diagonal {low} or {high}");
        let align = c.attr_or("align", if c.node.op.ends_with("V3") { "RIGHT_LEFT" } else { "LEFT_LEFT" })?;
        let is_right = [align.starts_with("RIGHT"), align.ends_with("RIGHT")];
        Ok(Self { low, high, rows, columns, is_right })
    }

    fn longest(&self) -> usize {
        let rows = self.rows.saturating_add_signed(self.high.min(0) as isize);
        rows.min(self.columns.saturating_sub(self.low.max(0) as usize))
    }

    fn packed_dims(&self) -> Vec<usize> {
        let count = (self.high - self.low) as usize + 1;
        if count == 1 { vec![self.longest()] } else { vec![count, self.longest()] }
    }

    fn length<'a>(&self, k: Expr<'a>) -> Expr<'a> {
        (k.min(0) + self.rows).min(-k.max(0) + self.columns)
    }

    /// Where a diagonal begins in its packed row.
    fn indent<'a>(&self, k: Expr<'a>) -> Expr<'a> {
        let [above, below] = self.is_right.map(|is_right| k.constant(i32::from(is_right)));
        (-self.length(k) + self.longest()) * k.gt(0).select(above, below)
    }

    fn pack(&self, c: &Call<'_>, matrix: Value, padding: Value) -> Result<Value> {
        let (formula, grid) = (Formula::new(c), [(self.high - self.low) as usize + 1, self.longest()]);
        let [row, place] = [c.positions(DType::I64, &grid, 0)?, c.positions(DType::I64, &grid, 1)?];
        let k = -formula.of(row) + self.high;
        let step = formula.of(place) - self.indent(k);
        let source = (step - k.min(0)) * self.columns + step + k.max(0);
        let [source, inside] = [source, step.ge(0) & step.lt(self.length(k))]
            .map(|table| c.reshape(table.finish()?, &self.packed_dims()));
        rearranged(c, matrix, 2, [source?, inside?], padding)
    }

    /// The rest of the matrix comes from `background`.
    fn unpack(&self, c: &Call<'_>, packed: Value, background: Value) -> Result<Value> {
        let (formula, grid, wanted) = (Formula::new(c), [self.rows, self.columns], self.packed_dims());
        ensure!(c.dims(packed).ends_with(&wanted), "the shape of {} must end in {wanted:?}", c.ty(packed));
        let row = formula.of(c.positions(DType::I64, &grid, 0)?);
        let column = formula.of(c.positions(DType::I64, &grid, 1)?);
        let k = column - row;
        let source = (-k + self.high) * self.longest() + row.min(column) + self.indent(k);
        let inside = k.ge(self.low) & k.le(self.high);
        rearranged(c, packed, wanted.len(), [source.finish()?, inside.finish()?], background)
    }
}

/// Replaces the last `rank` dimensions of `x` by those of a table of offsets into them.
fn rearranged(
    c: &Call<'_>,
    x: Value,
    rank: usize,
    [source, inside]: [Value; 2],
    outside: Value,
) -> Result<Value> {
    let dims = c.dims(x);
    let (batch, core) = dims.split_at(dims.len() - rank);
    let taken = take(c, c.reshape(x, &[batch, &[core.iter().product()]].concat())?, source, batch.len(), 0)?;
    c.select(c.broadcast_to(inside, &c.dims(taken))?, taken, outside)
}
