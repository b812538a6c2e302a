stoker_test(compile stoker_compile stoker_runtime stoker_cpu
            UNSANITIZED Ranks/*Layouts.* Ranks.Bf16* Ranks.Copies* Run.EachParameters* Savings.ChangeNoBit)
