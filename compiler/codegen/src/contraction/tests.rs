//! Runs each contraction's kernel on the evaluator's values, and compares its result with the evaluator's.
//!
//! Elements are small integers, so every sum is exact in any order.

#![allow(unsafe_code)]

use xlift_hlo::{
    Builder, ConvDims, ConvLayout, DType, DotDims, Func, Op, PadDim, Result, SliceDim, Tensor, Type, Value,
    ValueMap, WindowDim, evaluate,
};
use xlift_passes::contraction::{Contraction, claim, prepare};
use xlift_passes::{Claim, Kernel, Target, Uses};

use crate::fenced::Fenced;
use crate::kernel::KernelCall;
use crate::kir::{Ty, Unit};
use crate::{Isa, Jit, contraction};

/// A small deterministic source of test cases.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn permutation(&mut self, size: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..size).collect();
        (1..size).for_each(|i| order.swap(i, self.below(i + 1)));
        order
    }
}

/// Runs a kernel in uneven ranges of units, from the last to the first.
fn run(kernel: &Contraction, claim: &Claim, values: &ValueMap<Option<Tensor>>, isa: &Isa, dice: &mut Dice) {
    let value = |value: Value| values[value].as_ref().unwrap();
    let (work, expected, at_end) = (kernel.work(), value(claim.outputs[0]), dice.below(4) > 0);
    let mut buffers: Vec<_> =
        claim.inputs.iter().map(|x| Fenced::new(value(x.value).bytes(), at_end)).collect();
    buffers.push(Fenced::new(&vec![0x5a; expected.bytes().len()], at_end));
    let mut scratch = Fenced::new(&vec![0xff; work.scratch], true);
    let mut pointers: Vec<_> =
        buffers.iter_mut().map(|buffer| buffer.bytes().as_mut_ptr() as usize).collect();
    pointers.iter_mut().zip(&claim.inputs).for_each(|(pointer, input)| *pointer += input.offset);

    let unit = Unit::new();
    let function = unit.function(&kernel.name(), &[Ty::I64; 4], None, |b, args| {
        let pointers = (0..pointers.len()).map(|i| b.load(Ty::I64, b.index(args[0], i, 8))).collect();
        contraction::emit(
            kernel,
            &KernelCall { pointers, lo: args[1], hi: args[2], scratch: args[3] },
            b,
            &unit,
        );
    });
    let jit = Jit::compile(unit, isa).unwrap();
    let mut hi = work.units;
    while hi > 0 {
        let lo = dice.below(hi) / work.granule * work.granule;
        // SAFETY: the buffers have the types that the claim is for, and the scratch has the size it asks.
        unsafe {
            jit.call(function, &[pointers.as_ptr() as usize, lo, hi, scratch.bytes().as_mut_ptr() as usize])
        };
        hi = lo;
    }
    let bytes = xlift_hlo::Bytes::copy_of(buffers.last_mut().unwrap().bytes());
    assert!(same(&Tensor::from_bytes(expected.ty().clone(), bytes).unwrap(), expected), "{kernel:#?}");
}

fn same(a: &Tensor, b: &Tensor) -> bool {
    let is_same = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
    a.ty() == b.ty() && a.numbers().zip(b.numbers()).all(|(x, y)| is_same(x.to_f64(), y.to_f64()))
}

/// Checks `prepare` and every kernel on one instruction set, and returns the kernels.
fn check(dice: &mut Dice, build: impl FnOnce(&Builder, &mut Dice) -> Result<Value>) -> Vec<Contraction> {
    let b = Builder::new();
    let result = build(&b, dice).unwrap();
    let original = b.finish(&[result]);
    let element = |dice: &mut Dice, dtype: DType| match dtype {
        _ if dtype.is_float() => dice.below(7) as i64 - 3,
        _ => dtype.integer_range().0.max(-128) as i64 + dice.below(1 << dtype.bits().min(8)) as i64,
    };
    let args: Vec<_> =
        original.param_types().map(|ty| Tensor::from_fn(ty.clone(), |_| element(dice, ty.dtype))).collect();

    let isas = Isa::all_on_host();
    let isa = &isas[dice.below(2 * isas.len()).saturating_sub(isas.len())];
    // Tiny caches make small products take several blocks.
    let tiny = Target { l1: 2 << 10, l2: 4 << 10, l3: 8 << 10, ..isa.target() };
    let target = Target { splits_vectors: dice.below(2) == 0, ..dice.pick(&[isa.target(), tiny]) };
    // A machine without long registers splits such tiles, so they are checked everywhere.
    let tile_bytes = if target.splits_vectors { target.vector_bytes } else { 64 };
    let target = Target { tile_bytes: dice.pick(&[target.vector_bytes, tile_bytes]), ..target };
    let fixed = dice.below(4);
    let is_fixed = |value| {
        let is_operand =
            |node: &xlift_hlo::Node| is_contraction(&node.op) && node.operands.get(fixed) == Some(&value);
        original.nodes().iter().any(is_operand)
    };
    let prepared = prepare(&original, &is_fixed, &target).unwrap();
    let func = prepared.as_ref().unwrap_or(&original);
    let values = all_values(func, &args);
    if prepared.is_some() {
        assert!(same(values[func.results()[0]].as_ref().unwrap(), &evaluate(&original, &args).unwrap()[0]));
    }

    let (uses, mut taken, mut kernels) = (Uses::new(func), vec![false; func.nodes().len()], Vec::new());
    for id in (0..func.nodes().len()).filter(|&id| is_contraction(&func.nodes()[id].op)) {
        let Some(claim) = claim(func, id, &uses, &taken, &target) else { continue };
        claim.absorbed.iter().for_each(|&id| taken[id] = true);

        let Kernel::Contraction(kernel) = &claim.kernel else { unreachable!() };
        let dims = func.dims(claim.outputs[0]);
        let by_rows = kernel.by_rows(dims[..dice.below(dims.len() + 1)].iter().product(), &target);
        run(&by_rows.filter(|_| dice.below(3) == 0).unwrap_or(*kernel.clone()), &claim, &values, isa, dice);
        kernels.push(*kernel.clone());
    }
    kernels
}

fn is_contraction(op: &Op) -> bool {
    matches!(op, Op::Dot { .. } | Op::Convolution { .. })
}

fn all_values(func: &Func, args: &[Tensor]) -> ValueMap<Option<Tensor>> {
    let mut values = ValueMap::new(func, None);
    func.params().iter().zip(args).for_each(|(&param, arg)| values[param] = Some(arg.clone()));
    for node in func.nodes() {
        let operands: Vec<_> = node.operands.iter().map(|&x| values[x].clone().unwrap()).collect();
        let types = operands.iter().map(|operand| operand.ty().clone());
        let alone = Builder::new().region(types, |b, x| b.push(node.op.clone(), x)).unwrap();
        values[node.results[0]] = evaluate(&alone, &operands).unwrap().pop();
    }
    values
}

/// Checks random cases, most of which must be claimed.
fn check_many(seed: u64, build: impl Fn(&Builder, &mut Dice) -> Result<Value>) {
    let cases = std::env::var("XLIFT_CASES").map_or(150, |cases| cases.parse().unwrap());
    let claimed = (0..cases).filter(|case| !check(&mut Dice(seed << 32 | case), &build).is_empty()).count();
    assert!(claimed as u64 > cases / 2, "only {claimed} of {cases} were claimed");
}

/// The types of the operands and of the result.
fn dtypes(dice: &mut Dice) -> [DType; 3] {
    use DType::*;
    let rare =
        [[BF16; 3], [F16, F16, F32], [F32, I8, F32], [U8, I8, I32], [I16, I16, I32], [I32; 3], [I4, I4, I8]];
    let rare = dice.pick(&rare);
    dice.pick(&[[F32; 3], [F32; 3], [F32; 3], [F64; 3], [I8, I8, I32], rare, rare])
}

/// A parameter, perhaps behind a view.
fn operand(b: &Builder, dice: &mut Dice, dtype: DType, dims: &[usize]) -> Result<Value> {
    let d = dice.below(dims.len());
    let with = |size: usize| b.param(Type::new(dtype, &[&dims[..d], &[size], &dims[d + 1..]].concat()));
    match dice.below(12) {
        0 => b.reverse(with(dims[d]), &[d]),
        1 => b.slice_dim(with(2 * dims[d] + 1), d, SliceDim { start: 1, limit: 2 * dims[d], stride: 2 }),
        2 => b.broadcast_to(with(1), dims),
        3 => {
            let reversed: Vec<_> = dims.iter().rev().copied().collect();
            let order: Vec<_> = (0..dims.len()).rev().collect();
            b.reshape(b.transpose(b.param(Type::new(dtype, dice.pick(&[dims, &reversed]))), &order)?, dims)
        }
        _ => Ok(with(dims[d])),
    }
}

fn epilogue(b: &Builder, dice: &mut Dice, mut x: Value) -> Result<Value> {
    for _ in 0..dice.below(4) {
        let ty = b.ty(x);
        x = match dice.below(6) {
            // Narrow floats may keep more digits in a kernel than in the evaluator.
            _ if ty.rank() == 0 || ty.dtype.bits() < 32 => x,
            0 => b.transpose(x, &dice.permutation(ty.rank()))?,
            1 => b.max(b.add(x, x)?, b.scalar_like(x, 0))?,
            2 => {
                let d = dice.below(ty.rank());
                b.add(x, b.broadcast(b.param(ty.with_dims(&ty.dims[d..=d])), &ty.dims, &[d])?)?
            }
            3 => {
                b.select(operand(b, dice, DType::Bool, &ty.dims)?, x, operand(b, dice, ty.dtype, &ty.dims)?)?
            }
            4 => {
                let mut pad =
                    || PadDim { low: dice.below(4) as i64 / 3, high: dice.below(4) as i64 / 3, interior: 0 };
                b.pad(x, b.scalar_like(x, 7), ty.dims.iter().map(|_| pad()))?
            }
            _ => b.convert(x, dice.pick(&[DType::F64, DType::F16, DType::I8]))?,
        };
    }
    Ok(x)
}

/// A dot with the given sizes of batch, left, right and contracting dimensions, in a random order.
fn dot(b: &Builder, dice: &mut Dice, [batch, left, right, depth]: [&[usize]; 4]) -> Result<Value> {
    let [lhs_dtype, rhs_dtype, dtype] = dtypes(dice);
    let mut side = |dtype: DType, free: &[usize]| -> Result<_> {
        let sizes = [batch, depth, free].concat();
        let (places, mut dims) = (dice.permutation(sizes.len()), sizes.clone());
        places.iter().zip(sizes).for_each(|(&place, size)| dims[place] = size);
        let (batch, rest) = places.split_at(batch.len());
        Ok((operand(b, dice, dtype, &dims)?, batch.into(), rest[..depth.len()].into()))
    };
    let (lhs, lhs_batch, lhs_contracting) = side(lhs_dtype, left)?;
    let (rhs, rhs_batch, rhs_contracting) = side(rhs_dtype, right)?;
    let dims = DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting }.into();
    epilogue(b, dice, b.op(Op::Dot { dims, dtype }, &[lhs, rhs])?)
}

#[test]
fn matrix_products() {
    check_many(1, |b, dice| {
        let sizes = [(); 3].map(|()| [dice.pick(&[1, 2, 3, 5, 8, 12, 16, 17, 24, 31, 48, 70, 97])]);
        dot(b, dice, [&[], &sizes[0], &sizes[1], &sizes[2]])
    });
}

#[test]
fn products_of_many_dimensions() {
    check_many(2, |b, dice| {
        let mut sizes = |most: usize| -> Vec<usize> {
            (0..1 + dice.below(most)).map(|i| dice.pick(&[1, 2, 3, 4, 6, 9, 16, 20][..8 - 3 * i])).collect()
        };
        let [batch, left, right, depth] = [1, 2, 2, 2].map(&mut sizes);
        dot(b, dice, [&[batch[0].min(9)], &left, &right, &depth])
    });
}

#[test]
fn deep_sums_become_batches() {
    for (seed, depth) in [(1, 8192), (2, 8191), (3, 9000)] {
        let kernels = check(&mut Dice(seed), |b, _| {
            let [lhs, rhs] = [[depth, 4], [depth, 9]].map(|dims| b.param(Type::new(DType::F32, &dims)));
            b.dot(lhs, rhs, DotDims::contracting(0, 0))
        });
        assert_eq!(
            xlift_passes::contraction::count(&kernels[0].layout.batch),
            if depth == 8191 { 4 } else { 8 }
        );
    }
}

#[test]
fn a_large_matrix_times_a_vector_is_right_in_both_orientations() {
    for seed in 0..8 {
        let kernels = check(&mut Dice(seed), |b, _| {
            let [vector, matrix] = [&[384][..], &[384, 384]].map(|dims| b.param(Type::new(DType::F32, dims)));
            b.dot(vector, matrix, DotDims::contracting(0, seed as usize % 2))
        });
        assert!(!kernels[0].schedule.pack_rhs);
    }
}

#[test]
fn a_vector_times_int8_weights_widens_them_in_registers() {
    for seed in 0..12 {
        let kernels = check(&mut Dice(seed), |b, _| {
            let (vector, matrix) = (Type::new(DType::F32, &[128]), Type::new(DType::I8, &[128, 128]));
            let dims = DotDims::contracting(0, seed as usize % 2).into();
            b.op(Op::Dot { dims, dtype: DType::F32 }, &[b.param(vector), b.param(matrix)])
        });
        assert!(!kernels[0].schedule.pack_rhs);
    }
}

#[test]
fn a_row_of_scores_reads_one_query_and_all_keys() {
    let kernels = check(&mut Dice(1), |b, _| {
        let [queries, keys] = [[192, 8], [24, 8]].map(|dims| b.param(Type::new(DType::F32, &dims)));
        b.dot(queries, keys, DotDims::contracting(1, 1))
    });
    let by_rows = kernels[0].by_rows(192, &Isa::host().unwrap().target()).unwrap();
    assert!(by_rows.writes_rows());
    assert_eq!([by_rows.row_bytes(0), by_rows.row_bytes(1)], [Some(32), None]);
}

fn convolution(b: &Builder, dice: &mut Dice, inputs: usize, sizes: &[usize]) -> Result<Value> {
    let [lhs_dtype, rhs_dtype, dtype] = dtypes(dice);
    let groups = if inputs == 1 { dice.pick(&[1, 8, 20]) } else { dice.pick(&[1, 1, 1, 2]) };
    let (feature_groups, batch_groups) = dice.pick(&[(groups, 1), (groups, 1), (1, groups)]);
    let outputs = if groups > 2 { dice.pick(&[1, 1, 2]) } else { dice.pick(&[1, 5, 8, 16]) };
    let window: Vec<_> = sizes
        .iter()
        .map(|_| WindowDim {
            size: dice.pick(&[1, 2, 3, 3]),
            stride: dice.pick(&[1, 1, 2, 3]),
            low: dice.pick(&[0, 0, 1, 2, -1]),
            high: dice.pick(&[0, 0, 1, 2, -1]),
            base_dilation: dice.pick(&[1, 1, 1, 1, 2, 3]),
            dilation: dice.pick(&[1, 1, 1, 2]),
        })
        .collect();
    let is_usual = dice.below(2) == 0;
    let mut layout = |sizes: Vec<usize>, usual: [usize; 2]| {
        let spatial = (0..sizes.len()).filter(|d| !usual.contains(d));
        let places =
            if is_usual { usual.into_iter().chain(spatial).collect() } else { dice.permutation(sizes.len()) };
        let mut dims = sizes.clone();
        places.iter().zip(sizes).for_each(|(&place, size)| dims[place] = size);
        (ConvLayout { batch: places[0], feature: places[1], spatial: places[2..].into() }, dims)
    };
    let last = sizes.len() + 1;
    let (input, input_dims) =
        layout([&[2 * batch_groups, inputs * feature_groups], sizes].concat(), [0, last]);
    let taps = window.iter().map(|window| window.size);
    let (kernel, kernel_dims) =
        layout([outputs * groups, inputs].into_iter().chain(taps).collect(), [last, last - 1]);
    let output = layout(input_dims.clone(), [0, last]).0;
    let operands = [operand(b, dice, lhs_dtype, &input_dims)?, operand(b, dice, rhs_dtype, &kernel_dims)?];
    let dims = ConvDims { input, kernel, output, window, feature_groups, batch_groups }.into();
    epilogue(b, dice, b.op(Op::Convolution { dims, dtype }, &operands)?)
}

#[test]
fn convolutions() {
    check_many(3, |b, dice| {
        let inputs = dice.pick(&[1, 1, 3, 4, 10]);
        let sizes = dice.pick::<&[usize]>(&[&[37], &[7, 10], &[9, 8], &[7, 7, 7]]);
        convolution(b, dice, if sizes.len() == 3 { inputs.min(3) } else { inputs }, sizes)
    });
}

#[test]
fn wide_products_use_long_registers() {
    use DType::*;
    for (operands, dtype) in [(F32, F32), (F64, F64), (BF16, F32), (I8, I32)] {
        let is_long = |&seed: &u64| {
            let kernels = check(&mut Dice(seed), |b, _| {
                let [lhs, rhs] = [[25, 70], [70, 61]].map(|dims| b.param(Type::new(operands, &dims)));
                b.op(Op::Dot { dims: DotDims::contracting(1, 0).into(), dtype }, &[lhs, rhs])
            });
            kernels[0].schedule.is_long
        };
        assert!((0..12).filter(is_long).count() > 0, "{operands}");
    }
}

#[test]
fn products_of_bytes_are_exact_with_half_the_multiplications() {
    let is_halved = |seed: &u64| {
        let kernels = check(&mut Dice(*seed), |b, dice| {
            let [rows, depth, columns] = [[25, 36], [70, 146], [43, 64]].map(|sizes| dice.pick(&sizes));
            let [lhs, rhs] = [[rows, depth], [depth, columns]]
                .map(|dims| b.param(Type::new(dice.pick(&[DType::I8, DType::U8]), &dims)));
            b.op(Op::Dot { dims: DotDims::contracting(1, 0).into(), dtype: DType::I32 }, &[lhs, rhs])
        });
        kernels[0].schedule.winograd
    };
    assert!((0..12).filter(is_halved).count() >= 3);
}

fn roles(batch: usize, feature: usize, spatial: &[usize]) -> ConvLayout {
    ConvLayout { batch, feature, spatial: spatial.into() }
}

fn ungrouped([input, kernel, output]: [ConvLayout; 3], window: Vec<WindowDim>) -> ConvDims {
    ConvDims { input, kernel, output, window, feature_groups: 1, batch_groups: 1 }
}

/// A convolution of images that have their channels last and a border of `fill`, with constant weights.
fn padded_convolution(b: &Builder, dice: &mut Dice, fill: i64, last_weight: f64) -> Result<Value> {
    let sizes = [(); 2].map(|()| dice.pick(&[6, 7, 9, 13]));
    let (inputs, outputs) = (dice.pick(&[16, 17]), dice.pick(&[8, 16]));
    let x = b.param(Type::new(DType::F32, &[dice.pick(&[1, 2]), sizes[0], sizes[1], inputs]));
    let mut pad = || PadDim { low: dice.pick(&[0, 1, 1, 2]), high: dice.pick(&[0, 1, 1, 3]), interior: 0 };
    let x = b.pad(x, b.scalar_like(x, fill), [PadDim::default(), pad(), pad(), PadDim::default()])?;
    let window = [(); 2].map(|()| WindowDim {
        size: dice.pick(&[2, 3, 3]),
        stride: dice.pick(&[1, 1, 1, 2]),
        dilation: dice.pick(&[1, 1, 1, 2]),
        ..WindowDim::UNIT
    });
    let ty = Type::new(DType::F32, &[window[0].size, window[1].size, inputs, outputs]);
    let weight = |i| if i + 1 == ty.count() { last_weight } else { dice.below(7) as f64 - 3.0 };
    let weights = b.constant(Tensor::from_fn(ty.clone(), weight));
    let dims = ungrouped([roles(0, 3, &[1, 2]), roles(3, 2, &[0, 1]), roles(0, 3, &[1, 2])], window.into());
    epilogue(b, dice, b.op(Op::Convolution { dims: dims.into(), dtype: DType::F32 }, &[x, weights])?)
}

#[test]
fn padding_is_skipped_only_if_it_is_zero_and_the_weights_are_finite() {
    let skipping = |seeds: u64, fill: i64, last_weight: f64| {
        let kernels = (0..seeds).flat_map(|seed| {
            check(&mut Dice(seed), |b, dice| padded_convolution(b, dice, fill, last_weight))
        });
        kernels.filter(|kernel| kernel.margins.is_some()).count()
    };
    assert!(skipping(40, 0, 1.0) >= 15);
    assert_eq!([skipping(6, 1, 1.0), skipping(6, 0, f64::INFINITY)], [0, 0]);
}

#[test]
fn vast_padding_is_not_stored() {
    let b = Builder::new();
    let [x, kernel] = [[8, 8, 4], [8, 8, 3]].map(|dims| b.param(Type::new(DType::F32, &dims)));
    let window = vec![WindowDim { size: 3, stride: 1 << 30, low: 1 << 33, ..WindowDim::UNIT }];
    let dims = ungrouped([roles(0, 1, &[2]), roles(0, 1, &[2]), roles(0, 1, &[2])], window);
    let result = b.op(Op::Convolution { dims: dims.into(), dtype: DType::F32 }, &[x, kernel]).unwrap();
    assert!(prepare(&b.finish(&[result]), &|_| false, &Isa::host().unwrap().target()).unwrap().is_none());
}

#[test]
fn a_deep_kernel_gradient_is_split_by_its_batch() {
    let kernels = check(&mut Dice(4), |b, _| {
        let [x, dy] = [[12, 20, 20, 1], [12, 20, 20, 8]].map(|dims| b.param(Type::new(DType::F32, &dims)));
        let dims = ungrouped(
            [roles(3, 0, &[1, 2]), roles(3, 0, &[1, 2]), roles(2, 3, &[0, 1])],
            vec![WindowDim { size: 20, low: 1, high: 1, ..WindowDim::UNIT }; 2],
        );
        b.op(Op::Convolution { dims: dims.into(), dtype: DType::F32 }, &[x, dy])
    });
    assert_eq!(xlift_passes::contraction::count(&kernels[0].layout.batch), 4);
}
