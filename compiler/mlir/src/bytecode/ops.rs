//! The ops that bytecode may hold. Properties are stored without names, in alphabetical order, so each
//! version of each op needs its list.

pub(super) const VERSIONS: &str = "1.0 to 1.27";

#[derive(Clone, Copy)]
pub(super) struct Schema {
    pub name: &'static str,
    /// Names between spaces. `_` is one that does not matter, a `?` marks an optional one, and those
    /// that do not matter at the end are left out.
    pub properties: &'static str,
}

pub(super) fn schema(dialect: &str, name: &str, has_properties: bool) -> Option<Schema> {
    let (base, version) = match name.rsplit_once("_v") {
        Some((base, version)) if dialect == "vhlo" => (base, version.parse::<usize>().ok()?.checked_sub(1)?),
        _ => (name, 0),
    };
    let (name, versions) = match dialect {
        "vhlo" => vhlo(base)?,
        "sdy" => sdy(base)?,
        "builtin" => builtin(base)?,
        // These dialects have no versions that would fix the order of their properties.
        "stablehlo" | "func" if !has_properties => vhlo(base)?,
        "chlo" if !has_properties => chlo(base)?,
        _ => return None,
    };
    Some(Schema { name, properties: versions.get(version)? })
}

/// Declares a function from an op's name to its full name and the properties of each of its versions.
macro_rules! dialect {
    ($function:ident $prefix:literal { $($($name:literal)|+ $(as $full:literal)? => $versions:expr,)+ }) => {
        fn $function(name: &str) -> Option<(&'static str, &'static [&'static str])> {
            $({
                let full: &[&str] = &[$($full)?];
                match name {
                    $($name => return Some((full.first().copied().unwrap_or(concat!($prefix, $name)), &$versions)),)+
                    _ => {}
                }
            })+
            None
        }
    };
}

dialect!(builtin "builtin." {
    "module" => ["sym_name?"],
    "unrealized_conversion_cast" => [""],
});

dialect!(chlo "chlo." {
    "acos" | "acosh" | "asin" | "asinh" | "atan" | "atanh" | "bessel_i1e" | "conj" | "cosh" | "digamma" | "erf"
    | "erf_inv" | "erfc" | "lgamma" | "mulhi" | "next_after" | "polygamma" | "ragged_dot" | "sinh" | "square"
    | "tan" | "top_k" | "zeta" => [""],
});

dialect!(sdy "sdy." {
    "mesh" => ["mesh sym_name"],
    "sharding_constraint" | "reshard" => ["sharding"],
    "manual_computation" => ["in_shardings manual_axes out_shardings"],
    "constant" => ["value"],
    "return" | "named_computation" | "sharding_group" | "propagation_barrier" | "data_flow_edge" => [""],
});

macro_rules! convolution {
    ($padding:literal) => {
        concat!(
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension ",
            "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension ",
            "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension ",
            "output_spatial_dimensions ",
            $padding,
            " _ rhs_dilation window_reversal window_strides"
        )
    };
}

dialect!(vhlo "stablehlo." {
    "func" as "func.func" => ["arg_attrs function_type res_attrs sym_name sym_visibility"],
    "call" as "func.call" => ["callee"],
    "abs" | "add" | "after_all" | "and" | "async_done" | "async_start" | "atan2" | "bitcast_convert" | "case"
    | "ceil" | "clamp" | "complex" | "convert" | "count_leading_zeros" | "create_token" | "divide" | "dot"
    | "dynamic_pad" | "dynamic_reshape" | "dynamic_update_slice" | "exp2" | "floor" | "fma" | "if" | "imag"
    | "infeed" | "is_finite" | "log2" | "map" | "maximum" | "minimum" | "multiply" | "negate" | "not"
    | "optimization_barrier" | "or" | "outfeed" | "partition_id" | "popcnt" | "power" | "real"
    | "real_dynamic_slice" | "remainder" | "replica_id" | "reshape" | "return" | "round_nearest_afz"
    | "round_nearest_even" | "select" | "shift_left" | "shift_right_arithmetic" | "shift_right_logical" | "sign"
    | "subtract" | "tuple" | "uniform_dequantize" | "uniform_quantize" | "while" | "xor" => [""],
    "cbrt" | "cosine" | "exponential" | "exponential_minus_one" | "log" | "log_plus_one" | "logistic" | "recv"
    | "rsqrt" | "send" | "sine" | "sqrt" | "tan" | "tanh" => [""; 2],
    "all_gather" => ["all_gather_dim channel_id replica_groups use_global_device_ids"; 2],
    "all_reduce" => ["channel_id replica_groups use_global_device_ids"; 2],
    "all_to_all" => ["channel_id concat_dimension replica_groups _ split_dimension"; 2],
    "batch_norm_grad" | "batch_norm_inference" | "batch_norm_training" => ["epsilon feature_index"],
    "broadcast" => ["broadcast_sizes"],
    "broadcast_in_dim" | "dynamic_broadcast_in_dim" => ["broadcast_dimensions"],
    "cholesky" => ["lower"],
    "collective_broadcast" => ["channel_id replica_groups", "channel_id has_dynamic_root replica_groups"],
    "collective_permute" => ["channel_id source_target_pairs"],
    "collective_reduce" => ["channel_id has_dynamic_root replica_groups use_global_device_ids"],
    "compare" => ["compare_type comparison_direction"],
    "composite" => ["composite_attributes decomposition name"; 2],
    "concatenate" | "get_dimension_size" | "set_dimension_size" | "sort" => ["dimension"],
    "constant" => ["value"],
    "convolution" => [convolution!("padding")],
    "cross-replica-sum" => ["replica_groups"],
    "custom_call" => ["_ backend_config call_target_name called_computations has_side_effect"; 2],
    "dot_general" => [
        "lhs_batching_dimensions lhs_contracting_dimensions _ rhs_batching_dimensions rhs_contracting_dimensions",
        "_ _ lhs_batching_dimensions _ lhs_contracting_dimensions _ _ _ rhs_batching_dimensions _ \
         rhs_contracting_dimensions",
        "_ _ _ lhs_batching_dimensions _ lhs_contracting_dimensions _ _ _ rhs_batching_dimensions _ \
         rhs_contracting_dimensions",
    ],
    "dynamic_conv" => [convolution!("_"), convolution!("")],
    "dynamic_gather" => [
        "collapsed_slice_dims index_vector_dim _ offset_dims start_index_map",
        "collapsed_slice_dims index_vector_dim _ offset_dims operand_batching_dims start_index_map \
         start_indices_batching_dims",
    ],
    "dynamic_slice" => ["slice_sizes"],
    "einsum" | "unary_einsum" => ["einsum_config"],
    "fft" => ["fft_length fft_type"],
    "gather" => [
        "collapsed_slice_dims index_vector_dim _ offset_dims slice_sizes start_index_map",
        "collapsed_slice_dims index_vector_dim _ offset_dims operand_batching_dims slice_sizes start_index_map \
         start_indices_batching_dims",
    ],
    "get_tuple_element" => ["index"],
    "iota" | "dynamic_iota" => ["iota_dimension"],
    "pad" => ["edge_padding_high edge_padding_low interior_padding"],
    "reduce" | "reverse" => ["dimensions"],
    "reduce_precision" => ["exponent_bits mantissa_bits"],
    "reduce_scatter" => ["channel_id replica_groups scatter_dimension use_global_device_ids"],
    "reduce_window" => ["base_dilations padding window_dilations window_dimensions window_strides"],
    "rng" => ["rng_distribution"],
    "rng_bit_generator" => ["rng_algorithm"],
    "scatter" => [
        "index_vector_dim _ inserted_window_dims scatter_dims_to_operand_dims _ update_window_dims",
        "index_vector_dim _ input_batching_dims inserted_window_dims scatter_dims_to_operand_dims \
         scatter_indices_batching_dims _ update_window_dims",
    ],
    "select_and_scatter" => ["padding window_dimensions window_strides"],
    "slice" => ["limit_indices start_indices strides"],
    "torch_index_select" => ["batch_dims dim"],
    "transpose" => ["permutation"],
    "triangular_solve" => ["left_side lower transpose_a unit_diagonal"],
});
