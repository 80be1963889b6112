"""What to tell someone who passes an unknown parameter: most come from another library."""

from collections.abc import Collection
from difflib import get_close_matches

LEAST_LIKENESS = 0.85  # Passes a slip of a letter or two, but not a name that shares a word.

# Our names, and those of LightGBM, XGBoost, CatBoost and scikit-learn for the same.
_THEIR_NAMES = {
    "y": "label target",
    "sample_weight": "weight weights sample_weights",
    "offset": "init_score base_margin baseline",
    "group": "groups group_id qid query",
    "eval_set": "valid_sets evals validation_data",
    "loss": "objective loss_function application",
    "quantile": "quantile_alpha",
    "class_weight": "class_weights auto_class_weights scale_pos_weight is_unbalance",
    "n_estimators": "num_boost_round num_iterations num_round num_rounds num_trees n_iter "
    "iterations max_iter nrounds",
    "learning_rate": "eta shrinkage_rate",
    "split_search": "tree_method",
    "max_bins": "max_bin border_count",
    "gradient_precision": "use_quantized_grad",
    "init": "init_model xgb_model warm_start boost_from_average base_score",
    "ensemble": "boosting boosting_type booster num_parallel_tree",
    "max_leaf_nodes": "num_leaves max_leaves",
    "max_depth": "depth",
    "min_samples_leaf": "min_data_in_leaf min_child_samples min_data",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian",
    "min_split_gain": "gamma min_gain_to_split min_split_loss min_impurity_decrease",
    "l1_regularization": "reg_alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda lambda_l2 l2_leaf_reg",
    "subsample": "bagging_fraction max_samples",
    "sampling": "sampling_method bootstrap_type data_sample_strategy",
    "max_features": "colsample_bytree colsample_bylevel colsample_bynode feature_fraction "
    "feature_fraction_bynode rsm",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "cat_features categorical_feature",
    "column_kinds": "text_features ignored_features ignore_column feature_types",
    "column_pairs": "max_ctr_complexity",
    "early_stopping": "use_best_model od_type",
    "n_iter_no_change": "early_stopping_round early_stopping_rounds od_wait patience",
    "time_column": "has_time timestamp",
    "eval_metric": "metric metrics scoring feval custom_metric",
    "train_metrics": "is_provide_training_metric eval_train_metric return_train_score",
    "random_state": "seed random_seed",
    "n_jobs": "num_threads nthread nthreads thread_count",
    "verbose": "verbosity verbose_eval silent logging_level",
}
_ADVICE = {
    "alpha": "Use 'quantile' for a quantile's level, or 'l1_regularization' for XGBoost's penalty.",
    "params": "Pass each parameter as a keyword, as in **params.",
    "nfold fold_count folds cv": "Use gbdt.cross_validate(X, y, cv=...).",
    "num_class classes_count": "Leave it out: the classes are read from y.",
    "enable_categorical": "Leave it out: category and text columns need no switch.",
    "bagging_freq subsample_freq": "Leave it out: 'subsample' draws rows for every tree.",
    "device device_type task_type gpu_id": "Leave it out: training runs on the CPU.",
    "grow_policy": "Trees grow best first, within 'max_leaf_nodes' and 'max_depth'.",
    "missing nan_mode use_missing": "Leave it out: NaN and nulls are the missing values.",
    "importance_type": "Pass kind= to the model's feature_importances.",
    "feature_name feature_names": "Pass X as a frame, whose column names are used.",
    "tweedie_variance_power": "Use loss=gbdt.losses.Tweedie(power=...).",
    "huber_slope": "Use loss=gbdt.losses.Huber(delta=...).",
}
_OURS = {theirs: ours for ours, names in _THEIR_NAMES.items() for theirs in names.split()}
_HINTS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def hint(name: str, parameters: Collection[str]) -> str:
    if name in _HINTS:
        return _HINTS[name]
    meanings = {ours: ours for ours in (*parameters, *_THEIR_NAMES)} | _OURS
    if not (near := get_close_matches(name.lower(), meanings, 1, LEAST_LIKENESS)):
        return "help(gbdt.train) lists those that there are."
    meant = meanings[near[0]]
    if meant in parameters:
        return f"Did you mean {meant!r}?"
    return f"Pass {meant!r} to train, or to an estimator's fit."
