//! Runs a descriptor's routine on each item of a batch.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use crate::element::Element;
use crate::matrix::Matrix;
use crate::threads::{Threads, Workers};
use crate::workspace::{Workspace, Workspaces};
use crate::{
    DType, Descriptor, MAX_BUFFERS, Routine, Triangle, eig, fft, householder, schur, solve, spectral,
};

/// A routine with its FFT plans and its workspaces.
pub struct Prepared {
    pub(crate) descriptor: Descriptor,
    plan: Option<Box<dyn fft::Transform>>,
    workspaces: Workspaces,
}

impl Prepared {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { plan: fft::plan(&descriptor), descriptor, workspaces: Workspaces::default() }
    }

    /// Whether a call has enough work for several threads.
    pub fn is_worth_sharing(&self) -> bool {
        let Descriptor { batch, bytes, .. } = self.descriptor;
        self.has_divisible_items() || batch > 1 && batch * bytes[0] >= 8 << 10
    }

    /// Whether each item is worth sharing by itself, as a large FFT of several dimensions is.
    pub(crate) fn has_divisible_items(&self) -> bool {
        let Descriptor { dims: [planes, height, _], bytes, .. } = self.descriptor;
        self.plan.is_some() && planes * height > 1 && bytes[0] >= 128 << 10
    }

    /// Runs the routine on `count` items, which fill the buffers. Empty buffers may follow the real ones.
    pub(crate) fn run(
        &self,
        count: usize,
        operands: &[&[u8]; MAX_BUFFERS],
        results: &mut [&mut [u8]; MAX_BUFFERS],
        threads: Option<Threads>,
    ) {
        if results.iter().all(|result| result.is_empty()) {
            return;
        }
        let operand_bytes = operands.map(|operand| operand.len() / count);
        let result_bytes = results.each_ref().map(|result| result.len() / count);
        if let Some(plan) = &self.plan {
            let run = fft::RUN_BYTES.div_ceil(operand_bytes[0]);
            let runs =
                operands[0].chunks(run * operand_bytes[0]).zip(results[0].chunks_mut(run * result_bytes[0]));
            return self.workspaces.with_one(|Workspace { buffer, copy, .. }| {
                let shared = threads.map(|threads| Workers::Shared(threads, &self.workspaces));
                let mut workers = shared.unwrap_or(Workers::Alone(buffer));
                runs.for_each(|(input, output)| plan.apply(input, output, copy, &mut workers));
            });
        }
        let apply = match self.descriptor.dtype {
            DType::F32 => apply::<f32>,
            DType::F64 => apply::<f64>,
            DType::C64 => apply::<Complex32>,
            DType::C128 => apply::<Complex64>,
        };
        self.workspaces.with_one(|workspace| {
            for i in 0..count {
                let item = |bytes: usize| bytes * i..bytes * (i + 1);
                let operands = std::array::from_fn(|k| &operands[k][item(operand_bytes[k])]);
                let mut sizes = result_bytes.into_iter();
                let results = results.each_mut().map(|result| &mut result[item(sizes.next().unwrap_or(0))]);
                apply(&self.descriptor, operands, results, workspace);
            }
        });
    }
}

fn apply<T: Element>(
    descriptor: &Descriptor,
    operands: [&[u8]; MAX_BUFFERS],
    [first, second, third, ..]: [&mut [u8]; MAX_BUFFERS],
    workspace: &mut Workspace,
) {
    let Descriptor { routine, triangle, dims: [_, rows, columns], .. } = *descriptor;
    let operand = |k: usize| cast_slice::<u8, T>(operands[k]);
    let matrix = |result| Matrix { data: cast_slice_mut::<u8, T>(result), rows, columns };
    // Many routines overwrite a copy of one operand.
    let copy = |result, k: usize| {
        let matrix = matrix(result);
        matrix.data.copy_from_slice(operand(k));
        matrix
    };
    let Workspace { buffer, copy: transposed, .. } = workspace;
    match routine {
        // These have a plan, unless there is nothing to transform.
        Routine::Fft | Routine::InverseFft | Routine::RealFft | Routine::InverseRealFft => first.fill(0),
        Routine::Eigh => spectral::eigh(operand(0), rows, first, second, workspace),
        Routine::Eig => eig::eig(operand(0), rows, [first, second, third], workspace),
        Routine::Svd => spectral::svd(operand(0), rows, columns, [first, second, third], workspace),
        Routine::Cholesky => solve::cholesky(&mut copy(first, 0), triangle.lower, workspace),
        Routine::SolveLeft => solve::triangular(operand(0), triangle, copy(first, 1).view()),
        Routine::SolveRight => {
            let triangle = Triangle { transpose: !triangle.transpose, ..triangle };
            solve::triangular(operand(0), triangle, copy(first, 1).view().transpose_mut());
        }
        Routine::TridiagonalSolve | Routine::PerturbedTridiagonalSolve => {
            let perturb = routine == Routine::PerturbedTridiagonalSolve;
            solve::tridiagonal([0, 1, 2].map(operand), &mut copy(first, 3), perturb, workspace);
        }
        Routine::Lu => solve::lu(&mut copy(first, 0), cast_slice_mut(second)),
        Routine::Schur => matrix(second).by_columns(operand(0), transposed, |vectors| {
            schur::schur(&mut copy(first, 0), vectors);
        }),
        Routine::Qr => matrix(first).by_columns(operand(0), transposed, |a| {
            householder::qr(a, cast_slice_mut(second), buffer);
        }),
        Routine::PivotedQr => matrix(first).by_columns(operand(0), transposed, |a| {
            let (order, scales) = (cast_slice_mut(second), cast_slice_mut(third));
            householder::pivoted_qr(a, cast_slice(operands[1]), order, scales, buffer);
        }),
        Routine::HouseholderProduct => matrix(first).by_columns(operand(0), transposed, |a| {
            householder::product(a, operand(1), buffer);
        }),
        Routine::Hessenberg => matrix(first).by_columns(operand(0), transposed, |a| {
            householder::hessenberg(a, cast_slice_mut(second), buffer);
        }),
    }
}
