"""What becomes of each field of LiteRT's schema. Each list has a table's name and then its fields."""

# The reader acts on it, or hands it to the operator's converter. An operator that has no converter is refused whole.
HONOURED = """
    AddOptions: fused_activation_function pot_scale_int16
    ArgMaxOptions: output_type
    ArgMinOptions: output_type
    BatchMatMulOptions: adj_x adj_y asymmetric_quantize_inputs
    BidirectionalSequenceLSTMOptions: fused_activation_function cell_clip proj_clip merge_outputs time_major
        asymmetric_quantize_inputs
    BidirectionalSequenceRNNOptions: time_major fused_activation_function merge_outputs asymmetric_quantize_inputs
    BlockwiseQuantization: scales zero_points block_size block_shape
    BucketizeOptions: boundaries
    Buffer: data offset size
    CallOnceOptions: init_subgraph_index
    CallOptions: subgraph
    ConcatEmbeddingsOptions: num_channels num_columns_per_channel embedding_dim_per_channel
    ConcatenationOptions: axis fused_activation_function
    Conv2DOptions: padding stride_w stride_h fused_activation_function dilation_w_factor dilation_h_factor
        quantized_bias_type
    Conv3DOptions: padding stride_d stride_w stride_h fused_activation_function dilation_d_factor dilation_w_factor
        dilation_h_factor
    CumsumOptions: exclusive reverse
    DepthToSpaceOptions: block_size
    DepthwiseConv2DOptions: padding stride_w stride_h fused_activation_function dilation_w_factor dilation_h_factor
    DimensionMetadata: format dense_size array_segments_type array_segments array_indices_type array_indices
    DivOptions: fused_activation_function
    EmbeddingLookupSparseOptions: combiner
    FakeQuantOptions: min max num_bits narrow_range
    FullyConnectedOptions: fused_activation_function weights_format keep_num_dims asymmetric_quantize_inputs
        quantized_bias_type
    GatherOptions: axis batch_dims
    GeluOptions: approximate
    HashtableOptions: table_id key_dtype value_dtype
    IfOptions: then_subgraph_index else_subgraph_index
    Int32Vector: values
    L2NormOptions: fused_activation_function
    LSHProjectionOptions: type
    LSTMOptions: fused_activation_function cell_clip proj_clip kernel_type asymmetric_quantize_inputs
    LeakyReluOptions: alpha
    LocalResponseNormalizationOptions: radius bias alpha beta
    Metadata: name
    MirrorPadOptions: mode
    Model: version operator_codes subgraphs buffers metadata signature_defs
    MulOptions: fused_activation_function
    OneHotOptions: axis
    Operator: opcode_index inputs outputs builtin_options_type builtin_options custom_options custom_options_format
        intermediates large_custom_options_offset large_custom_options_size builtin_options2_type builtin_options2
    OperatorCode: deprecated_builtin_code custom_code version builtin_code
    PackOptions: values_count axis
    Pool2DOptions: padding stride_w stride_h filter_width filter_height fused_activation_function
    QuantizationParameters: scale zero_point details_type details quantized_dimension
    RNNOptions: fused_activation_function asymmetric_quantize_inputs
    RandomOptions: seed seed2
    ReduceWindowOptions: reduce_function
    ReducerOptions: keep_dims
    ReshapeOptions: new_shape
    ResizeBilinearOptions: align_corners half_pixel_centers
    ResizeNearestNeighborOptions: align_corners half_pixel_centers
    ReverseSequenceOptions: seq_dim batch_dim
    SVDFOptions: rank fused_activation_function asymmetric_quantize_inputs
    SequenceRNNOptions: time_major fused_activation_function asymmetric_quantize_inputs
    ShapeOptions: out_type
    SignatureDef: signature_key subgraph_index
    SkipGramOptions: ngram_size max_skip_size include_all_ngrams
    SoftmaxOptions: beta
    SpaceToDepthOptions: block_size
    SparsityParameters: traversal_order block_map dim_metadata
    SplitOptions: num_splits
    SplitVOptions: num_splits
    SqueezeOptions: squeeze_dims
    StableHLOCompositeOptions: decomposition_subgraph_index
    StablehloBroadcastInDimOptions: broadcast_dimensions
    StablehloCaseOptions: branch_subgraph_indices
    StablehloCompareOptions: comparison_direction compare_type
    StablehloConcatenateOptions: dimension
    StablehloConvolutionOptions: window_strides padding lhs_dilation rhs_dilation window_reversal
        input_batch_dimension input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension
        kernel_output_feature_dimension kernel_spatial_dimensions output_batch_dimension output_feature_dimension
        output_spatial_dimensions feature_group_count batch_group_count precision_config
    StablehloCustomCallOptions: call_target_name has_side_effect backend_config api_version called_computations
        custom_attributes
    StablehloDotGeneralOptions: lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions
        rhs_contracting_dimensions precision_config
    StablehloDynamicSliceOptions: slice_sizes
    StablehloGatherOptions: offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes
        indices_are_sorted
    StablehloIotaOptions: iota_dimension
    StablehloPadOptions: edge_padding_low edge_padding_high interior_padding
    StablehloReduceOptions: dimensions body_subgraph_index
    StablehloReduceWindowOptions: window_dimensions window_strides base_dilations window_dilations padding
        body_subgraph_index
    StablehloRngBitGeneratorOptions: algorithm
    StablehloScatterOptions: indices_are_sorted update_window_dims inserted_window_dims scatter_dims_to_operand_dims
        index_vector_dim unique_indices update_computation_subgraph_index
    StablehloSliceOptions: start_indices limit_indices strides
    StablehloSortOptions: dimension is_stable comparator_subgraph_index
    StablehloTransposeOptions: permutation
    StablehloWhileOptions: cond_subgraph_index body_subgraph_index
    StridedSliceOptions: begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset
    SubGraph: tensors inputs outputs operators name
    SubOptions: fused_activation_function pot_scale_int16
    Tensor: shape type buffer name quantization is_variable sparsity shape_signature
    TransposeConvOptions: padding stride_w stride_h fused_activation_function quantized_bias_type
    Uint16Vector: values
    Uint8Vector: values
    UnidirectionalSequenceLSTMOptions: fused_activation_function cell_clip proj_clip time_major
        asymmetric_quantize_inputs
    UniqueOptions: idx_out_type
    UnpackOptions: num axis
    VarHandleOptions: container shared_name
    WhileOptions: cond_subgraph_index body_subgraph_index
"""

# A tensor or operator that uses it is refused.
REFUSED = """
    CustomQuantization: custom
    ExternalBuffer: id group offset length packing
    ExternalBufferGroup: name
    FullyConnectedOptions: quant_spec
    Model: external_buffer_groups external_buffers
    MultiAxisQuantization: scales zero_points block_size quantized_dimensions
    Tensor: external_buffer
    VariantSubType: shape type has_rank
"""

# It changes no result: it describes, names or hints, or it repeats what the interpreter too takes from the tensors.
WITHOUT_EFFECT = """
    CastOptions: in_data_type out_data_type
    DepthwiseConv2DOptions: depth_multiplier
    Metadata: buffer
    Model: description metadata_buffer
    Operator: mutating_variable_inputs debug_metadata_index
    QuantizationParameters: min max
    SignatureDef: inputs outputs
    SparseToDenseOptions: validate_indices
    StableHLOCompositeOptions: name composite_attributes composite_attributes_format version
    SubGraph: debug_metadata_index
    Tensor: has_rank variant_tensors
    TensorMap: name tensor_index
    UnidirectionalSequenceLSTMOptions: diagonal_recurrent_tensors
"""
