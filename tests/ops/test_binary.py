from tests.support import op_db_test

test_op_db = op_db_test("add", "mul")
