//! What the passes make of common programs. Each must also give the evaluator's results, on inputs that
//! are small integers, so that the order of a sum does not matter.

use itertools::iproduct;
use xlift::Isa;
use xlift_hlo::DType::{F32, I8, I32};
use xlift_hlo::*;
use xlift_passes::plan::{Loop, Packing, Plan, Run, Step};
use xlift_passes::{Kernel, Target};
use xlift_tests::run_compiled;

const TARGET: Target = Target {
    vector_bytes: 32,
    tile_bytes: 32,
    registers: 16,
    fma: true,
    splits_vectors: false,
    l1: 32 << 10,
    l2: 512 << 10,
    l3: 8 << 20,
};

#[track_caller]
fn check<const N: usize, R: AsRef<[Value]>>(
    params: [(DType, &[usize]); N],
    body: impl FnOnce(&Builder, [Value; N]) -> Result<R>,
) -> Plan {
    let b = Builder::new();
    let results = body(&b, params.map(|(dtype, dims)| b.param(Type::new(dtype, dims)))).unwrap();
    let func = b.finish(results.as_ref());
    let fill =
        |(k, ty): (usize, &Type)| Tensor::from_fn(ty.clone(), |i| ((i * i / 3 + 5 * i + k) % 11) as i32 - 2);
    let args: Vec<_> = func.param_types().enumerate().map(fill).collect();
    let numbers = |results: Vec<Tensor>| results.iter().flat_map(Tensor::numbers).collect::<Vec<_>>();
    let expected = numbers(evaluate(&func, &args).unwrap());
    for isa in Isa::all_on_host() {
        assert!(numbers(run_compiled(&func, &args, &isa).unwrap()) == expected, "wrong on {isa:?}");
    }
    let optimized =
        xlift_passes::optimize(&func, &TARGET, &|setup| evaluate(setup, &[]), &mut |_, _| {}).unwrap();
    xlift_passes::plan::plan(&optimized, &[], &TARGET, Packing::Arena).unwrap()
}

fn runs(steps: &[Step]) -> Vec<&Run> {
    steps.iter().filter_map(|step| if let Step::Run(run) = step { Some(run) } else { None }).collect()
}

fn ops(steps: &[Step]) -> Vec<&'static str> {
    runs(steps).iter().flat_map(|run| &run.stages).map(|stage| stage.op).collect()
}

fn the_loop(plan: &Plan) -> &Loop {
    plan.steps
        .iter()
        .find_map(|step| if let Step::While(repeated) = step { Some(repeated) } else { None })
        .unwrap()
}

/// Runs `body` on the counter and the rest of the state, and returns that rest.
fn repeat(
    b: &Builder,
    trips: i32,
    state: &[Value],
    body: impl FnOnce(&Builder, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let results = b.while_loop(
        &[&[b.scalar(I32, 0)], state].concat(),
        |b, state| b.lt(state[0], b.scalar(I32, trips)),
        |b, state| Ok([vec![b.add(state[0], b.scalar(I32, 1))?], body(b, state[0], &state[1..])?].concat()),
    )?;
    Ok(results[1..].to_vec())
}

#[test]
fn a_pointwise_chain_with_two_results_is_one_loop() {
    let plan = check([(F32, &[50, 70]), (F32, &[70])], |b, [x, bias]| {
        let shifted = b.add(x, b.broadcast_to(bias, &[50, 70])?)?;
        Ok([shifted, b.max(b.mul(shifted, shifted)?, x)?])
    });
    assert_eq!((ops(&plan.steps).len(), plan.arena_bytes), (1, 0));
}

#[test]
fn two_reductions_of_one_tensor_are_one_loop() {
    let plan = check([(F32, &[9, 333])], |b, [x]| {
        Ok([b.reduce(Binary::Add, x, &[1])?, b.reduce(Binary::Max, x, &[1])?])
    });
    assert_eq!(ops(&plan.steps).len(), 1);
}

#[test]
fn a_row_normalization_keeps_its_intermediates_in_tiles() {
    let plan = check([(F32, &[203, 500])], |b, [x]| {
        let per_row = |op, x| b.broadcast(b.reduce(op, x, &[1])?, &[203, 500], &[0]);
        let centred = b.sub(x, per_row(Binary::Max, x)?)?;
        let squares = b.mul(b.mul(centred, centred)?, centred)?;
        Ok([b.sub(squares, per_row(Binary::Add, squares)?)?])
    });
    let [run] = runs(&plan.steps)[..] else { panic!("{plan}") };
    assert!(run.parallel && run.stages.len() > 1 && plan.arena_bytes == 0, "{plan}");
}

#[test]
fn a_dot_takes_in_its_bias_and_activation() {
    let plan = check([(F32, &[37, 65]), (F32, &[65, 43]), (F32, &[43])], |b, [x, w, bias]| {
        let biased = b.add(b.dot(x, w, DotDims::contracting(1, 0))?, b.broadcast_to(bias, &[37, 43])?)?;
        Ok([b.clamp(b.scalar(F32, 0), biased, b.scalar(F32, 600))?])
    });
    assert!(matches!(plan.kernels[..], [Kernel::Contraction(_)]), "{plan}");
}

#[test]
fn attention_never_stores_its_scores() {
    let plan = check([(F32, &[8, 48, 16]), (F32, &[8, 48, 16]), (F32, &[8, 48, 16])], |b, [q, k, v]| {
        let batched = |lhs, rhs| DotDims {
            lhs_batch: [0][..].into(),
            rhs_batch: [0][..].into(),
            ..DotDims::contracting(lhs, rhs)
        };
        let scores = b.dot(q, k, batched(2, 2))?;
        let weights =
            b.sub(scores, b.broadcast(b.reduce(Binary::Max, scores, &[2])?, &[8, 48, 48], &[0, 1])?)?;
        Ok([b.transpose(b.dot(weights, v, batched(2, 1))?, &[1, 0, 2])?])
    });
    assert_eq!((runs(&plan.steps).len(), plan.arena_bytes), (1, 0), "{plan}");
}

#[test]
fn a_large_transpose_goes_through_register_tiles() {
    for (dtype, dims) in iproduct!([F32, DType::F64, DType::I16, I8], [[3, 45, 101], [1, 19, 523]]) {
        let plan = check([(dtype, &dims)], |b, [x]| Ok([b.transpose(x, &[0, 2, 1])?]));
        assert!(matches!(&plan.kernels[..], [Kernel::Nest(nest)] if nest.schedule.tile.is_some()), "{plan}");
    }
}

#[test]
fn long_sums_split_whatever_their_length() {
    for dims in [&[40_009][..], &[1031, 19]] {
        let plan = check([(F32, dims)], |b, [x]| Ok([b.reduce(Binary::Add, x, &[0])?]));
        assert!(ops(&plan.steps).len() > 1, "{plan}");
    }
}

#[test]
fn a_stencil_loop_is_one_kernel_that_swaps_its_buffers() {
    let plan = check([(I32, &[40, 53])], |b, [grid]| {
        repeat(b, 11, &[grid], |b, _, state| {
            let shifted = |row, column| b.slice(state[0], [row..row + 38, column..column + 51]);
            let one = b.scalar(I32, 1);
            Ok(vec![b.dynamic_update_slice(state[0], b.sub(shifted(0, 1)?, shifted(2, 2)?)?, &[one, one])?])
        })
    });
    assert_eq!(ops(&the_loop(&plan).body), ["add", "dynamic_update_slice"]);
}

#[test]
fn state_that_is_handed_on_is_not_copied() {
    for (length, trips) in iproduct!([100, 50_000], 9..13) {
        let plan = check([(I32, &[length][..]); 3], |b, [x, y, z]| {
            repeat(b, trips, &[x, y, z], |b, _, old| Ok(vec![old[2], b.sub(old[1], old[0])?, old[1]]))
        });
        assert_eq!(ops(&the_loop(&plan).body), ["add", "subtract"]);
    }
    check([(I32, &[100][..]); 3], |b, state| {
        repeat(b, 11, &state, |_, _, old| Ok(vec![old[1], old[2], old[0]]))
    });
}

#[test]
fn exchanging_two_elements_copies_nothing() {
    let plan = check([(F32, &[500])], |b, [x]| {
        repeat(b, 30, &[x], |b, i, state| {
            let j = b.mul(i, b.scalar(I32, 7))?;
            let (first, second) =
                (b.dynamic_slice(state[0], &[i], &[1])?, b.dynamic_slice(state[0], &[j], &[1])?);
            Ok(vec![b.dynamic_update_slice(b.dynamic_update_slice(state[0], second, &[i])?, first, &[j])?])
        })
    });
    assert!(!ops(&the_loop(&plan).body).contains(&"copy"), "{plan}");
}

#[test]
fn a_small_loop_reloads_memory_that_a_later_kernel_reuses() {
    check([(I32, &[2, 6])], |b, [x]| {
        repeat(b, 20, &[x], |b, _, state| {
            let mix = |x| {
                let rolled = b.concatenate(&[b.slice_dim(x, 1, 1..6)?, b.slice_dim(x, 1, 0..1)?], 1)?;
                b.op(Op::Barrier, &[b.add(b.mul(rolled, rolled)?, x)?])
            };
            Ok(vec![mix(mix(mix(mix(state[0])?)?)?)?])
        })
    });
}

#[test]
fn a_loop_over_layers_neither_copies_nor_repeats_work_on_its_weights() {
    let plan = check([(I32, &[12, 40, 40]), (I32, &[9, 40]), (I32, &[9, 40])], |b, [layers, x, bias]| {
        let state = repeat(b, 14, &[layers, x, bias], |b, i, state| {
            let zero = b.scalar(I32, 0);
            let layer = b.op(Op::Barrier, &[b.dynamic_slice(state[0], &[i, zero, zero], &[1, 40, 40])?])?;
            let product = b.dot(state[1], b.reshape(layer, &[40, 40])?, DotDims::contracting(1, 0))?;
            Ok(vec![state[0], b.add(product, b.neg(state[2])?)?, state[2]])
        });
        Ok([state?[1]])
    });
    let body = ops(&the_loop(&plan).body);
    assert!(
        ops(&plan.steps).contains(&"negate") && !body.contains(&"dynamic_slice") && !body.contains(&"copy"),
        "{plan}"
    );
}

#[test]
fn large_work_on_constants_is_done_while_compiling() {
    let plan = check([(F32, &[300])], |b, [x]| {
        let table = b.constant(Tensor::from_fn(Type::new(F32, &[300, 20]), |i| i % 7));
        Ok([b.add(x, b.reduce(Binary::Add, table, &[1])?)?])
    });
    assert_eq!(plan.constants.iter().map(|(_, tensor)| tensor.dims()).collect::<Vec<_>>(), [[300]]);
}

#[test]
fn a_function_called_from_many_places_is_compiled_once() {
    let plan = check([(I32, &[5, 5])], |b, [x]| {
        let step = |b: &Builder, x| b.add(b.transpose(b.mul(x, x)?, &[1, 0])?, x);
        let callee = b.region([b.ty(x)], |b, args| Ok([(0..10).try_fold(args[0], |x, _| step(b, x))?]))?;
        Ok([(0..300).try_fold(x, |x, _| b.op(Op::Call(callee.clone()), &[x]))?])
    });
    assert!(plan.callees.len() == 1 && plan.kernels.len() <= 10, "{plan}");
}

#[test]
fn a_long_chain_of_shuffles_keeps_its_index_arithmetic_small() {
    let plan = check([(F32, &[6, 10])], |b, [x]| {
        Ok([(0..200).try_fold(x, |x, _| b.reshape(b.transpose(x, &[1, 0])?, &[6, 10]))?])
    });
    assert!(
        plan.kernels
            .iter()
            .all(|kernel| matches!(kernel, Kernel::Nest(nest) if nest.body.exprs.ids().len() < 30))
    );
}

#[test]
fn a_batch_of_tiny_matrices_is_vectorized_along_the_batch() {
    let plan = check([(F32, &[2, 1024, 3, 3])], |b, [x]| {
        let batch = || [0, 1][..].into();
        let product = |x, y| {
            b.dot(x, y, DotDims { lhs_batch: batch(), rhs_batch: batch(), ..DotDims::contracting(3, 2) })
        };
        let square = product(x, x)?;
        let rolled = b.concatenate(&[b.slice_dim(square, 3, 1..3)?, b.slice_dim(square, 3, 0..1)?], 3)?;
        Ok([b.reduce(Binary::Add, product(product(square, rolled)?, square)?, &[2, 3])?])
    });
    let is_wide =
        |kernel: &Kernel| matches!(kernel, Kernel::Nest(nest) if nest.schedule.vectors[0].lanes >= 8);
    assert!(plan.kernels.len() > 1 && plan.kernels[1..].iter().all(is_wide), "{plan}");
}

#[test]
fn a_uniform_complex_result_keeps_both_parts() {
    let ty = Type::new(DType::F64, &[3]);
    check([], |b, []| Ok([b.complex(b.full(&ty, 2)?, b.full(&ty, 5)?)?]));
}

#[test]
fn padding_an_image_of_three_channels_copies_whole_rows() {
    let plan = check([(F32, &[9, 37, 3])], |b, [image]| {
        let padding = [(1, 2), (3, 1), (0, 0)].map(|(low, high)| PadDim { low, high, interior: 0 });
        Ok([b.pad(image, b.scalar(F32, 7), padding)?])
    });
    assert!(matches!(&plan.kernels[..], [Kernel::Nest(nest)] if nest.body.loops.len() == 2), "{plan}");
}

fn scatter_add(b: &Builder, x: Value, indices: Value, updates: Value, batch: &[usize]) -> Result<Value> {
    let last = Dims::from(&[b.rank(x) - 1]);
    let (operand_batch, indices_batch) = (batch.into(), batch.into());
    let dims = IndexingDims {
        collapsed: last.clone(),
        index_map: last,
        operand_batch,
        indices_batch,
        index_vector: 1,
        window: Dims::new(),
    };
    b.op(Op::Scatter { dims: dims.into(), combiner: b.combiner(Binary::Add, F32)? }, &[x, indices, updates])
}

#[test]
fn a_histogram_is_filled_by_several_threads() {
    let plan = check([(F32, &[7]), (I32, &[40_002]), (F32, &[40_002])], |b, [bins, at, weights]| {
        Ok([scatter_add(b, bins, at, weights, &[])?])
    });
    assert!(runs(&plan.steps).iter().any(|run| run.parallel && run.stages[0].op == "scatter"), "{plan}");
}

#[test]
fn a_one_hot_scatter_fuses_with_its_user() {
    let plan = check([(F32, &[30, 7]), (I32, &[30]), (F32, &[30])], |b, [x, labels, weights]| {
        Ok([b.sub(x, scatter_add(b, b.full(&b.ty(x), 1)?, labels, weights, &[0])?)?])
    });
    assert!(plan.arena_bytes < 30 * 7 * 4 && !ops(&plan.steps).contains(&"copy"), "{plan}");
}

#[test]
fn pairwise_distances_in_three_dimensions_load_whole_vectors() {
    let plan = check([(F32, &[130, 3])], |b, [points]| {
        let spread = |dim| b.broadcast(points, &[130, 130, 3], &[dim, 2]);
        let difference = b.sub(spread(0)?, spread(1)?)?;
        Ok([b.reduce(Binary::Add, b.mul(difference, difference)?, &[2])?])
    });
    assert_eq!(ops(&plan.steps), ["transpose", "reduce"]);
}

#[test]
fn a_plan_larger_than_memory_is_an_error() {
    let b = Builder::new();
    let huge = b.op(Op::Barrier, &[b.iota(Type::new(I32, &[1 << 41]), 0).unwrap()]).unwrap();
    let result = b.add(b.slice_dim(huge, 0, 0..1).unwrap(), b.param(Type::new(I32, &[1]))).unwrap();
    let run = |func| run_compiled(func, &[Tensor::zeros(Type::new(I32, &[1]))], &Isa::host().unwrap());
    assert!(run(&b.finish(&[result])).unwrap_err().to_string().contains("MB of memory"));
}

#[test]
fn floored_division_by_a_power_of_two_is_a_shift() {
    // Only the first condition says that the remainder is negative.
    for (direction, op) in [(Direction::Ne, "shift_right_arithmetic"), (Direction::Eq, "select")] {
        let plan = check([(I32, &[100])], |b, [x]| {
            let constant = |n: i32| b.scalar(I32, n);
            let differs = b.compare(direction, b.unary(Unary::Sign, x)?, constant(1))?;
            let is_inexact = b.ne(b.binary(Binary::Rem, x, constant(2))?, constant(0))?;
            let quotient = b.div(x, constant(2))?;
            Ok([b.select(b.and(differs, is_inexact)?, b.sub(quotient, constant(1))?, quotient)?])
        });
        assert_eq!(ops(&plan.steps), [op]);
    }
}

#[test]
fn a_large_window_is_reduced_one_dimension_at_a_time() {
    let plan = check([(F32, &[2, 20, 40])], |b, [x]| {
        let five = WindowDim { size: 5, stride: 2, low: 2, high: 1, ..WindowDim::UNIT };
        let op = Op::ReduceWindow {
            window: vec![WindowDim::UNIT, five, five],
            combiner: b.combiner(Binary::Add, F32)?,
        };
        b.push(op, &[x, b.scalar(F32, 0)])
    });
    assert_eq!(ops(&plan.steps), ["reduce_window"; 2]);
}

#[test]
fn stacks_that_are_indexed_by_data_do_not_double_the_code_at_each_level() {
    let plan = check([(F32, &[40]), (I32, &[])], |b, [mut x, side]| {
        for _ in 0..30 {
            let columns = [b.neg(x)?, b.abs(x)?].map(|column| b.reshape(column, &[40, 1]).unwrap());
            let chosen = b.dynamic_slice(b.concatenate(&columns, 1)?, &[b.scalar(I32, 0), side], &[40, 1])?;
            x = b.reshape(chosen, &[40])?;
        }
        Ok([x])
    });
    assert!(ops(&plan.steps).len() >= 6);
}

#[test]
fn a_complex_tensor_passes_through_calls_without_a_copy() {
    let plan = check([(F32, &[6, 1])], |b, [x]| {
        let call = |x, kind| {
            let callee = b.region([b.ty(x)], |b, x| Ok([b.fft(x[0], kind, &[1])?]))?;
            b.op(Op::Call(callee), &[x])
        };
        Ok([call(call(x, FftKind::RealForward)?, FftKind::Forward)?])
    });
    assert_eq!(plan.steps.len(), 2);
}

#[test]
fn slices_that_do_not_make_up_their_source_are_still_joined() {
    for ranges in [[2..6, 0..2], [0..2, 2..5], [0..3, 2..5]] {
        let plan = check([(F32, &[6, 4])], |b, [x]| {
            Ok([b.concatenate(&ranges.map(|rows| b.slice_dim(x, 0, rows).unwrap()), 0)?])
        });
        assert_eq!(ops(&plan.steps), ["concatenate"]);
    }
}
