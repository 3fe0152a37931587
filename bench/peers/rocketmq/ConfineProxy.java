import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.LoaderClassPath;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;

/**
 * Writes changed copies of two classes into a directory, so that the proxy's ports stay on loopback,
 * for which it has no setting. Neither change is on the path of a message.
 */
public final class ConfineProxy {
    public static void main(String[] arguments) throws Exception {
        ClassPool pool = ClassPool.getDefault();
        pool.appendClassPath(new LoaderClassPath(ClassLoader.getSystemClassLoader()));

        CtClass remoting = pool.get("org.apache.rocketmq.remoting.netty.NettyServerConfig");
        remoting.getDeclaredMethod("getBindAddress").setBody("return \"127.0.0.1\";");

        CtClass grpc = pool.get("org.apache.rocketmq.proxy.grpc.GrpcServerBuilder");
        grpc.instrument(new ExprEditor() {
            @Override
            public void edit(MethodCall call) throws CannotCompileException {
                if (call.getMethodName().equals("forPort")) {
                    call.replace("$_ = " + call.getClassName() + ".forAddress(new java.net.InetSocketAddress(\"127.0.0.1\", $1));");
                }
            }
        });
        if (!grpc.isModified()) {
            throw new IllegalStateException("the proxy no longer opens its gRPC port with forPort");
        }

        remoting.writeFile(arguments[0]);
        grpc.writeFile(arguments[0]);
    }
}
